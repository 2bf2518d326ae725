#include "compiler/kernels/conv/winograd_overhang.h"

#include "compiler/kernels/conv/winograd_plan.h"

namespace planish::kernels {

std::optional<WinogradOverhang> WinogradOverhang::of(const graph::Node& conv, const WinogradTransform& transform) {
  const Shape& shape = conv.types[0].shape;
  const graph::Window& window = window_of(conv);
  if (shape[0] != 1 || window.strides != Extents{1, 1} || window.dilations != Extents{1, 1}) return std::nullopt;
  WinogradOverhang result;
  result.points_ = transform.inputs();
  for (int axis = 0; axis < 2; ++axis) {
    if (!shape[axis + 1].is_constant()) return std::nullopt;
    const std::int64_t size = shape[axis + 1].constant();
    result.patches_.at(axis) = ceil_div(size, transform.outputs());
    result.slack_.at(axis) = round_up(size, transform.outputs()) - size;
  }
  if (result.slack_[0] + result.slack_[1] == 0) return std::nullopt;
  return result;
}

WinogradOverhang::PatchRange WinogradOverhang::needing(int axis, int point) const {
  if (point == 0) return {shift(axis), patches(axis) - shift(axis)};
  return {0, patches(axis) - (point == points_ - 1 && slack_.at(axis) > 0 ? 1 : 0)};
}

}  // namespace planish::kernels
