#include "compiler/kernels/step_work.h"

#include "compiler/kernels/gemm/multiplier.h"
#include "ir/graph/attention.h"
#include "ir/graph/delta_rule.h"
#include "ir/graph/stored_weights.h"

namespace planish::kernels {

using namespace graph;

namespace {

Dim count_flops(const Node& node) {
  const Dim results = product(node.types[0].shape);
  if (node.op == &ops::kMatmul) return 2 * results * node.inputs[0].dim(-1);
  if (node.op == &ops::kAttention && ops::attention_operands(node).is_dense())
    return 2 * product(ops::attention_operands(node).scores_shape()) * (node.inputs[0].dim(3) + node.inputs[2].dim(3));
  if (node.op == &ops::kConv) return 2 * results * product(node.inputs[1].shape(), 0, node.inputs[1].rank() - 1);
  return 0;
}

ElementType multiplied_type(const Node& node, std::string_view algorithm, const KernelOptions& options) {
  if (algorithm.find(kInWords) != std::string::npos) return ElementType::i16;
  if (node.op == &ops::kAttention) return algorithm.ends_with(kRoundsToBf16) ? ElementType::bf16 : ElementType::f32;
  if (ops::reads_stored_weights(node)) {
    if (!rounds_operands(node, options)) return ElementType::f32;
    if (is_quantized(ops::stored_weights_of(node).matrix.dtype())) return ElementType::i8;
    return options.target.has_gpu() ? ElementType::bf16 : ElementType::i16;
  }
  return options.target.has_gpu() ? node.inputs[1].dtype() : format_of(node).right;
}

/// Returns whether only the data decide how much of a state, or of a stack of experts, the node touches.
bool has_unknown_traffic(const Node* node) {
  if (node->op == &ops::kAttention) return !ops::attention_operands(*node).is_dense();
  return node->op == &ops::kWriteRows || node->op == &ops::kDeltaRule ||
         (ops::reads_stored_weights(*node) && ops::stored_weights_of(*node).experts);
}

Dim stored_bytes(Value value) { return product(value.shape()) * size_of(value.dtype()); }

/// A slice reads less than its source holds, and a broadcast no more.
Dim bytes_read(Value value) {
  if (value.node().op->kind != OpKind::view) return stored_bytes(value);
  Dim source = bytes_read(value.node().inputs[0]);
  if (!value.is(ops::kSlice)) return source;
  const Dim slice = stored_bytes(value);
  return value.graph().typical(slice) < value.graph().typical(source) ? slice : source;
}

/// A lookup reads only the rows that it gives.
bool is_table_of(const Node& node, Value input) {
  if (node.op == &ops::kGather) return input == ops::stored_weights_of(node).matrix;
  return node.op == &ops::kTake && input == node.inputs[0];
}

Dim count_bytes(Value result, const passes::Group& group) {
  Dim bytes = stored_bytes(result);
  if (group.nodes.empty()) return bytes + bytes_read(result);
  const OpDef* main = group.anchor ? group.anchor->op : nullptr;
  const bool is_product = main == &ops::kMatmul || main == &ops::kConv || main == &ops::kAttention;
  std::set<Value> counted;
  for (const Node* node : group.nodes) {
    for (const Value input : node->inputs) {
      if (!counted.insert(input).second || (is_product && input.stage() != ValueStage::run)) continue;
      bytes += is_table_of(*node, input) ? stored_bytes(node->output()) : bytes_read(input);
    }
    counted.insert(node->output());
  }
  return bytes;
}

}  // namespace

void count_work(Step& step, Value result, const passes::Group& group, const KernelOptions& options) {
  for (const Node* node : group.nodes) {
    if (std::ranges::count(step.fused_labels, node->label) == 0) step.fused_labels.push_back(node->label);
  }
  if (group.nodes.empty()) step.fused_labels = {step.label};
  if (group.anchor) step.flops = count_flops(*group.anchor);
  if (step.flops != 0) step.operand_type = multiplied_type(*group.anchor, step.algorithm, options);
  if (std::ranges::none_of(group.nodes, has_unknown_traffic)) step.bytes = count_bytes(result, group);
}

}  // namespace planish::kernels
