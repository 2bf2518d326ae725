#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"
#include "ir/graph/ops.h"

namespace planish::passes {

using namespace graph;

namespace {

bool hides_computed(Value value) {
  if (!value.is(ops::kReshape) || value.stage() != ValueStage::run) return false;
  const OpKind kind = value.node().inputs[0].node().op->kind;
  return kind == OpKind::elementwise || kind == OpKind::contraction;
}

/// Reshapes an operand of a node whose result has the shape `after`, for the same node with the shape `before`. Returns
/// no value if that would need a copy.
Value reshaped_operand(Value operand, const Shape& before, const Shape& after) {
  const Dim count = product(operand.shape());
  if (count == 1) return ops::reshape(operand, Shape(before.size(), 1));
  if (operand.is(ops::kReshape) && operand.shape() == after && operand.node().inputs[0].shape() == before)
    return operand.node().inputs[0];
  const bool is_per_channel = operand.stage() != ValueStage::run && count == operand.dim(-1) && count == before.back();
  return is_per_channel ? ops::with_rank(ops::flatten(operand), static_cast<int>(before.size())) : Value();
}

}  // namespace

GraphPtr sink_reshapes(const Graph& graph) {
  return rewrite(graph, [](const Node& old, std::vector<Value> inputs) -> Value {
    const Shape& after = old.types[0].shape;
    const auto leader =
        std::ranges::find_if(inputs, [&](Value input) { return hides_computed(input) && input.shape() == after; });
    if (old.op->kind != OpKind::elementwise || leader == inputs.end() || product(after) == 1) return {};
    const Shape before = leader->node().inputs[0].shape();
    for (Value& input : inputs) {
      input = before.empty() ? Value() : reshaped_operand(input, before, after);
      if (!input) return {};
    }
    return ops::reshape(with_inputs(old, inputs), after);
  });
}

}  // namespace planish::passes
