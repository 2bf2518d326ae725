#include "compiler/kernels/conv/winograd_layer.h"

#include "ir/graph/ops.h"

namespace planish::kernels {

WinogradLayer::WinogradLayer(const graph::Node& node, const WinogradForm& form)
    : conv(node),
      window(node.get(graph::kWindowAttr)),
      run_time_axes(form.run_time_axes),
      takes_words(form.takes_words),
      transform(form.patch_size, static_cast<int>(window.kernel[0]), window.strides[0] == 2),
      channels(node.inputs[1].dim(2).constant()),
      grid(leading_axes(node.types[0].shape)) {
  for (int axis = 0; axis < 2; ++axis)
    grid[axis + 1] = ceil_div(grid[axis + 1], form.patch_size * window.dilations[axis]) * window.dilations[axis];
}

std::int64_t WinogradLayer::stored_numbers() const {
  if (run_time_axes == 0) return transform.planes();
  return run_time_axes == 1 ? 3L * transform.inputs() : 9;
}

graph::Value WinogradLayer::stored_weights() const {
  const graph::Value taps = conv.inputs[1];
  if (takes_words) return ops::reshape(word_weights().codes, {transform.planes() * depth(), taps.dim(3)});
  if (run_time_axes == 0) return transform.weights(taps);
  const graph::Value ordered = run_time_axes == 1 ? ops::transpose(transform.weights_1d(taps), {0, 2, 1, 3})
                                                  : ops::transpose(taps, {2, 0, 1, 3});
  return ops::reshape(ordered, {channels * stored_numbers(), taps.dim(3)});
}

WordWeights WinogradLayer::word_weights() const {
  const graph::Value taps = conv.inputs[1];
  return round_to_words(ops::reshape(transform.weights(taps), {transform.planes(), channels, taps.dim(3)}));
}

Dim WinogradLayer::stored_row(const Dim& row, const Dim& column, const Dim& channel) const {
  if (run_time_axes == 0) return (row * transform.inputs() + column) * channels + channel;
  return (run_time_axes == 1 ? row * channels + channel : channel * 3 + row) * 3 + column;
}

WinogradTransform::Values WinogradLayer::finish_weights(Kernel& kernel, const Panel& weights, int row,
                                                        const Dim& channel, std::int64_t filter) const {
  loop::Builder& builder = kernel.builder();
  const auto read = [&](int y, int x) {
    return builder.let(weights.load(stored_row(y, x, channel), filter, kernel.lanes()));
  };
  return transform.weight_row(builder, run_time_axes == 1 ? std::vector{read(0, 0), read(0, 1), read(0, 2)}
                                                          : transform.weight_row_1d(builder, row, read));
}

loop::PrimExpr is_in_image(const Shape& index, graph::Value image) {
  return loop::both(loop::in_range(index[1], image.dim(1)), loop::in_range(index[2], image.dim(2)));
}

std::optional<WinogradOverhang> WinogradOverhang::of(const WinogradLayer& layer) {
  const Shape& shape = layer.conv.types[0].shape;
  if (shape[0] != 1 || layer.window.strides != Extents{1, 1} || layer.window.dilations != Extents{1, 1})
    return std::nullopt;
  WinogradOverhang result;
  result.points_ = layer.transform.inputs();
  for (int axis = 0; axis < 2; ++axis) {
    if (!shape[axis + 1].is_constant()) return std::nullopt;
    result.patches_.at(axis) = layer.grid[axis + 1].constant();
    result.slack_.at(axis) = result.patches(axis) * layer.transform.outputs() - shape[axis + 1].constant();
  }
  if (result.slack_[0] + result.slack_[1] == 0) return std::nullopt;
  return result;
}

WinogradOverhang::PatchRange WinogradOverhang::needing(int axis, int point) const {
  if (point == 0) return {shift(axis), patches(axis) - shift(axis)};
  return {0, patches(axis) - (point == points_ - 1 && slack_.at(axis) > 0 ? 1 : 0)};
}

double WinogradOverhang::share_needed() const {
  double share = 1;
  for (int axis = 0; axis < 2; ++axis) {
    std::int64_t needed = 0;
    for (int point = 0; point < points_; ++point) needed += needing(axis, point).count;
    share *= static_cast<double>(needed) / static_cast<double>(points_ * patches(axis));
  }
  return share;
}

}  // namespace planish::kernels
