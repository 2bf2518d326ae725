#include "ir/graph/delta_rule.h"

#include "base/error.h"
#include "ir/graph/reference.h"

namespace planish::ops {

using namespace graph;

namespace {

std::vector<TensorType> delta_rule_types(const Node& node) {
  const DeltaRuleOperands operands = DeltaRuleOperands::of(node);
  Shape memory = operands.memory.shape();
  memory[0] = operands.slots.dim(0);
  return {operands.values.type(), {ElementType::f32, memory}};
}

std::vector<HostTensor> delta_rule_reference(const ReferenceCall& call) {
  std::vector<HostTensor> floats(6);
  std::transform(call.inputs.begin(), call.inputs.begin() + 6, floats.begin(), in_f64);
  const auto numbers = [&](std::size_t input) { return floats[input].values<double>(); };
  const auto integer = [&](std::size_t input, std::int64_t at, std::int64_t low, std::int64_t high) {
    return std::clamp(call.inputs[input].values<std::int64_t>()[at], low, high);
  };
  const Extents shape = evaluate(call.node.types[1].shape, call.sizes);
  const std::int64_t rows = floats[3].shape()[0];
  const std::int64_t heads = shape[1];
  const std::int64_t key_heads = floats[1].shape()[1];
  const std::int64_t key_length = shape[3];
  const std::int64_t value_length = floats[3].shape()[2];
  const Strided layout = Strided::dense(shape);
  HostTensor results = filled_with_identity<double>(Reduction::sum, ElementType::f32, call.shape());
  HostTensor memory(ElementType::f64, shape);
  std::vector<double> column(key_length);
  for_each_index({shape[0], heads, shape[2], kDeltaPanelColumns}, [&](const Extents& index) {
    const std::int64_t head = index[1];
    const std::int64_t number = index[2] * kDeltaPanelColumns + index[3];
    const std::int64_t first = integer(7, index[0], 0, rows);
    const std::int64_t end = integer(7, index[0] + 1, first, rows);
    const bool is_new = first < end && integer(8, first, 0, 1) == 0;
    const std::int64_t slot = integer(6, index[0], 0, floats[0].shape()[0] - 1);
    const std::int64_t from = layout.at({slot, head, index[2], 0, index[3]});
    for (std::int64_t i = 0; i < key_length; ++i) column[i] = is_new ? 0 : numbers(0)[from + i * kDeltaPanelColumns];
    for (std::int64_t row = first; row < end; ++row) {
      const std::int64_t own = row * heads + head;
      const std::int64_t shared = (row * key_heads + head % key_heads) * key_length;
      const bool exists = number < value_length;
      double error = exists ? numbers(3)[own * value_length + number] : 0;
      for (std::int64_t i = 0; i < key_length; ++i) error -= numbers(2)[shared + i] * (column[i] *= numbers(4)[own]);
      double result = 0;
      for (std::int64_t i = 0; i < key_length; ++i)
        result += numbers(1)[shared + i] * (column[i] += numbers(2)[shared + i] * numbers(5)[own] * error);
      if (exists) results.mutable_values<double>()[own * value_length + number] = result;
    }
    const std::int64_t to = layout.at({index[0], head, index[2], 0, index[3]});
    for (std::int64_t i = 0; i < key_length; ++i)
      memory.mutable_values<double>()[to + i * kDeltaPanelColumns] = column[i];
  });
  return {results, memory};
}

}  // namespace

const OpDef kDeltaRule{.name = "delta_rule",
                       .kind = OpKind::opaque,
                       .earliest_stage = ValueStage::run,
                       .infer = delta_rule_types,
                       .reference = delta_rule_reference};

DeltaRuleOperands DeltaRuleOperands::of(const Node& node) {
  const std::vector<Value>& in = node.inputs;
  return {in[0], in[1], in[2], in[3], in[4], in[5], in[6], in[7], in[8]};
}

DeltaRuleResults delta_rule(const DeltaRuleOperands& operands) {
  const auto& [memory, queries, keys, values, decays, strengths, slots, starts, positions] = operands;
  const Shape of_heads{values.dim(0), values.dim(1)};
  PLANISH_CHECK(queries.type() == keys.type() && values.dim(1) % keys.dim(1) == 0 && decays.shape() == of_heads &&
                strengths.shape() == of_heads && starts.dim(0) == slots.dim(0) + 1);
  PLANISH_CHECK(memory.shape() == Shape({memory.dim(0), values.dim(1), ceil_div(values.dim(2), kDeltaPanelColumns),
                                         keys.dim(2), kDeltaPanelColumns}));
  const Node& node =
      memory.graph().add({&kDeltaRule, {memory, queries, keys, values, decays, strengths, slots, starts, positions}});
  return {node.output(0), node.output(1)};
}

}  // namespace planish::ops
