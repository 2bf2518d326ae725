#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"
#include "ir/graph/gates.h"
#include "ir/graph/ops.h"

namespace planish::passes {

using namespace graph;

namespace {

/// Returns whether `gate` has one number from 0 to 1 for each channel. Its product with a weight then cannot overflow.
bool gates_each_channel(Value gate, Value image) {
  if (product(gate.shape()) != image.dim(-1) || gate.dim(-1) != image.dim(-1)) return false;
  while (gate.node().op->kind == OpKind::view) gate = gate.node().inputs[0];
  return ops::is_gate(gate);
}

/// Weights that are computed in each run are not packed, which costs a layer with many filters more than it gains.
bool has_few_filters(const Node& conv) {
  constexpr std::int64_t kMostFilters = 64;
  constexpr std::int64_t kPixelsForEachFilter = 16;
  const Dim& filters = conv.inputs[1].dim(-1);
  const std::int64_t pixels = conv.graph->typical(product(conv.types[0].shape, 0, conv.output().rank() - 1));
  return provably_at_most(filters, std::min(kMostFilters, pixels / kPixelsForEachFilter));
}

}  // namespace

GraphPtr fold_gates(const Graph& graph) {
  const Uses uses(graph);
  return rewrite(graph, [&](const Node& old, const std::vector<Value>& inputs) -> Value {
    if (old.op != &ops::kConv || old.get(kWindowAttr).taps() != 1 || old.get(kWindowAttr).is_padded() ||
        old.get(ops::kGroupsAttr) != 1 || inputs[1].stage() == ValueStage::run || !inputs[0].is(ops::kMul) ||
        !uses.has_one_use(old.inputs[0]) || !has_few_filters(old))
      return {};
    for (const int side : {0, 1}) {
      const Value gate = inputs[0].node().inputs[side];
      const Value image = inputs[0].node().inputs[1 - side];
      if (image.shape() != inputs[0].shape() || !gates_each_channel(gate, image)) continue;
      return with_inputs(old, {image, ops::mul(inputs[1], ops::along(gate, image.rank() - 2, image.rank()))});
    }
    return {};
  });
}

}  // namespace planish::passes
