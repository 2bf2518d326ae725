#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"
#include "ir/graph/ops.h"

namespace planish::passes {

using namespace graph;

namespace {

/// [first, height, width, channels] to [first, height / 2, width / 2, 4 * channels].
Value with_squares_as_channels(Value x) {
  const Dim height = x.dim(1) / 2;
  const Dim width = x.dim(2) / 2;
  const Value squares = ops::transpose(ops::reshape(x, {x.dim(0), height, 2, width, 2, x.dim(3)}), {0, 1, 3, 2, 4, 5});
  return ops::reshape(squares, {x.dim(0), height, width, 4 * x.dim(3)});
}

}  // namespace

GraphPtr fold_strides(const Graph& graph) {
  constexpr std::int64_t kMostChannels = 4;
  constexpr std::int64_t kFewestFilters = 32;
  constexpr std::int64_t kFoldedSize = 4;
  return rewrite(graph, [](const Node& old, const std::vector<Value>& inputs) -> Value {
    if (old.op != &ops::kConv || old.stage != ValueStage::run || old.types[0].dtype != ElementType::f32) return {};
    const auto& window = old.get(kWindowAttr);
    const Value weights = inputs[1];
    if (window.kernel != Extents{7, 7} || window.strides != Extents{2, 2} || window.dilations != Extents{1, 1} ||
        old.get(ops::kGroupsAttr) != 1 || weights.stage() == ValueStage::run || !provably_at_most(2, weights.dim(2)) ||
        !provably_at_most(weights.dim(2), kMostChannels) || !provably_at_most(kFewestFilters, weights.dim(3)))
      return {};
    const Value zero = ops::scalar_like(weights, 0);
    const auto after = [&](int axis) {
      return 2 * (old.output().dim(axis) + kFoldedSize - 1) - inputs[0].dim(axis) - window.pads_before[axis - 1];
    };
    const Value x =
        ops::pad(inputs[0], {0, window.pads_before[0], window.pads_before[1], 0}, {0, after(1), after(2), 0}, zero);
    const Value filters = ops::move_axis(ops::pad(weights, Shape(4, 0), {1, 1, 0, 0}, zero), 3, 0);
    Attributes attributes = old.attributes;
    attributes.set(kWindowAttr, Window::square(2, kFoldedSize));
    attributes.set(ops::kFoldedStrideAttr, true);
    return x.graph()
        .add({&ops::kConv,
              {with_squares_as_channels(x), ops::move_axis(with_squares_as_channels(filters), 0, 3)},
              attributes})
        .output();
  });
}

}  // namespace planish::passes
