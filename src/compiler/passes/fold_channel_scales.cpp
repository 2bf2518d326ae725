#include "compiler/passes/half_operands.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"
#include "ir/graph/ops.h"
#include "ir/graph/stored_weights.h"

namespace planish::passes {

using namespace graph;

namespace {

/// Weights and scales up to this multiply without overflow, and leave room for the sum.
constexpr double kLargestFactor = 0x1p32;
/// Adding a larger number may be the model's way of rounding, as in (x + 2^23) - 2^23, which folding would undo.
constexpr double kLargestBias = 0x1p10;

/// A matmul or a convolution plus a bias. Nothing else reads either, so the pass may change them.
struct Affine {
  Value product;
  Value bias;  ///< May be absent.
};

/// Weights that go back to a half type are left alone, since scaled ones would be rounded a second time.
bool is_weighted_product(const Node& node) {
  return ops::multiplies_by_weights(node) && !node.has(kHalfOperandsAttr) && is_float(node.types[0].dtype) &&
         node.inputs[1].dtype() == node.types[0].dtype;
}

bool is_per_channel(Value operand, Value of) {
  return operand.stage() != ValueStage::run && product(operand.shape()) == operand.dim(-1) &&
         (operand.dim(-1) == 1 || operand.dim(-1) == of.dim(-1));
}

/// Returns `x` with a check that its magnitudes are at most `limit`, which `pack` repeats. Returns no value if they are
/// not.
Value at_most(Value x, double limit) {
  return ops::is_within(x, -limit, limit) ? ops::bounded(x, -limit, limit) : Value();
}

/// A tiny number would push all the weights among the subnormals. A trained scale is tiny only where a channel is dead,
/// so just the model's own constants are tested for that.
bool is_tiny_constant(Value scale) {
  return scale.stage() == ValueStage::constant && !ops::is_within(ops::abs(scale), 1 / kLargestFactor, kLargestFactor);
}

std::optional<Affine> scaled(const Affine& affine, Value scale) {
  const Node& node = affine.product.node();
  const Value bias = affine.bias ? at_most(affine.bias, kLargestBias) : Value();
  const Value factor = is_tiny_constant(scale) ? Value() : at_most(scale, kLargestFactor);
  const Value weights = factor && (bias || !affine.bias) ? at_most(node.inputs[1], kLargestFactor) : Value();
  if (!weights) return std::nullopt;
  node.graph->label = node.label;
  // Weights have their output channels last, as results do.
  return Affine{with_inputs(node, {node.inputs[0], ops::mul(weights, factor)}),
                bias ? ops::mul(bias, factor) : Value()};
}

std::optional<Affine> shifted(const Affine& affine, Value shift) {
  if (!affine.bias) return Affine{affine.product, shift};
  const Value first = at_most(affine.bias, kLargestBias);
  const Value second = at_most(shift, kLargestBias);
  return first && second ? std::optional(Affine{affine.product, ops::add(first, second)}) : std::nullopt;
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
      const std::optional<Affine> folded = (old.op == &ops::kMul ? scaled : shifted)(found->second, operand);
      if (folded) return finish(old, *folded);
    }
    return {};
  });
}

}  // namespace planish::passes
