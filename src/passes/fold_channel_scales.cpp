#include "graph/ops.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace planish::passes {

using namespace graph;

namespace {

/// product + bias, where nothing else reads either, so they are ours to change.
struct Affine {
  Value product;
  Value bias;  ///< May be absent.
};

bool is_weighted_product(const Node& node) {
  return (node.op == &ops::kConv || node.op == &ops::kMatmul) && is_float(node.types[0].dtype) &&
         node.stage == Stage::run && node.inputs[1].stage() != Stage::run;
}

bool is_per_channel(Value operand, Value of) {
  return operand.stage() != Stage::run && product(operand.shape()) == operand.dim(-1) &&
         (operand.dim(-1) == 1 || operand.dim(-1) == of.dim(-1));
}

Affine scaled(const Affine& affine, Value scale) {
  const Node& node = affine.product.node();
  node.graph->label = node.label;
  // Weights have their output channels last, as results do.
  return {with_inputs(node, {node.inputs[0], ops::mul(node.inputs[1], scale)}),
          affine.bias ? ops::mul(affine.bias, scale) : Value()};
}

}  // namespace

GraphPtr fold_channel_scales(const Graph& graph) {
  const Uses uses(graph);
  std::map<Value, Affine> foldable;  // By value of the old graph.
  const auto finish = [&](const Node& old, const Affine& affine) {
    if (uses.has_one_use(old.output())) foldable[old.output()] = affine;
    return affine.bias ? ops::add(affine.product, affine.bias) : affine.product;
  };
  return rewrite(graph, [&](const Node& old, const std::vector<Value>& inputs) -> Value {
    if (is_weighted_product(old)) return finish(old, {with_inputs(old, inputs), {}});
    if (old.op != &ops::kAdd && old.op != &ops::kMul) return {};
    for (const int side : {0, 1}) {
      const auto found = foldable.find(old.inputs[side]);
      const Value operand = inputs[1 - side];
      if (found == foldable.end() || !is_per_channel(operand, inputs[side])) continue;
      const Affine affine = found->second;
      if (old.op == &ops::kMul) return finish(old, scaled(affine, operand));
      return finish(old, {affine.product, affine.bias ? ops::add(affine.bias, operand) : operand});
    }
    return {};
  });
}

}  // namespace planish::passes
