#include "compiler/kernels/conv/winograd_repair.h"

#include "compiler/kernels/conv/winograd_plan.h"
#include "ir/graph/ops.h"

namespace planish::kernels {

using loop::PrimExpr;

WinogradRepair::WinogradRepair(Kernel& kernel, const WinogradTransform& transform, int run_time_axes, const View& input)
    : kernel_(kernel),
      builder_(kernel.builder()),
      conv_(*kernel.anchor()),
      window_(window_of(conv_)),
      transform_(transform),
      run_time_axes_(run_time_axes),
      input_(input),
      channels_(conv_.inputs[1].dim(2)) {}

WinogradRepair::Shares WinogradRepair::shares_in(const Dim& tap, bool is_transformed) const {
  if (!is_transformed) return {{tap, loop::real(1)}};
  Shares shares;
  for (const auto& [point, by_tap] : transform_.recovery()) {
    PrimExpr share = loop::real(by_tap[0]);
    for (std::int64_t other = 1; other < std::ssize(by_tap); ++other)
      share = loop::select(loop::equal(tap, Dim(other)), loop::real(by_tap[other]), share);
    shares.emplace_back(point, builder_.let(share, "share"));
  }
  return shares;
}

Dim WinogradRepair::panel_row_of(const Dim& row, const Dim& column, const Dim& channel) const {
  if (run_time_axes_ == 0) return (row * transform_.inputs() + column) * channels_ + channel;
  return (run_time_axes_ == 1 ? row * channels_ + channel : channel * 3 + row) * 3 + column;
}

PrimExpr WinogradRepair::holds_weight(const Shape& tap, const Dim& channel) const {
  if (!conv_.has(ops::kFoldedStrideAttr)) return loop::boolean(true);
  // `fold_strides` fills the last row and column of the unfolded filter with zeros, which must not meet a NaN.
  const Dim pixel = channel / (channels_ / 4);
  const Dim last = 2 * window_.kernel[0] - 1;
  return loop::both(loop::less(2 * tap[0] + pixel / 2, last), loop::less(2 * tap[1] + pixel % 2, last));
}

void WinogradRepair::for_each_output(const Shape& start,
                                     const std::function<void(const Shape&, const PrimExpr&)>& body) const {
  const Shape& shape = conv_.types[0].shape;
  const int side = transform_.outputs();
  builder_.for_each_index("output", {side, side}, [&](const Shape& at) {
    const Shape index{start[0], start[1] + at[0] * window_.dilations[0], start[2] + at[1] * window_.dilations[1], 0};
    builder_.branch(loop::both(loop::in_range(index[1], shape[1]), loop::in_range(index[2], shape[2])),
                    [&] { body(index, loop::ramp((at[0] * side + at[1]) * kernel_.lanes(), 1, kernel_.lanes())); });
  });
}

void WinogradRepair::add_tap(const Shape& start, const Shape& tap, const Panel& weights, const Lanes& lanes,
                             const PrimExpr& accumulators) const {
  const Shares rows = shares_in(tap[0], run_time_axes_ < 2);
  const Shares columns = shares_in(tap[1], run_time_axes_ < 1);
  builder_.for_each("channel", channels_, [&](const Dim& channel) {
    builder_.branch(holds_weight(tap, channel), [&] {
      PrimExpr weight = loop::literal({ElementType::f32, lanes.width}, 0);
      for (const auto& [row, row_share] : rows) {
        for (const auto& [column, column_share] : columns) {
          const PrimExpr place = loop::ramp(panel_row_of(row, column, channel) * weights.pitch, 1, lanes.width);
          weight = builder_.let(
              loop::multiply_add(loop::load(weights.pointer, place, lanes.mask()), row_share * column_share, weight));
        }
      }
      for_each_output(start, [&](const Shape& index, const PrimExpr& place) {
        const Shape source = window_.source(index, tap);
        const Shape& image = conv_.inputs[0].shape();
        builder_.branch(loop::both(loop::in_range(source[1], image[1]), loop::in_range(source[2], image[2])), [&] {
          const PrimExpr x = loop::load(input_.address(source), channel);
          builder_.store(accumulators, place, loop::multiply_add(x, weight, loop::load(accumulators, place)));
        });
      });
    });
  });
}

void WinogradRepair::recompute(const Shape& start, const Panel& panel, const Dim& first_filter,
                               const PrimExpr& scratch) const {
  const int width = kernel_.lanes();
  builder_.for_each("vector", ceil_div(panel.columns, width), [&](const Dim& vector) {
    const Lanes lanes{width, panel.columns % width == 0 ? Dim(width) : panel.columns - vector * width};
    Panel weights = panel;
    weights.pointer = builder_.let(loop::address(panel.pointer, vector * width), "filters");
    for_each_output(start, [&](const Shape&, const PrimExpr& place) {
      builder_.store(scratch, place, loop::literal({ElementType::f32, width}, 0));
    });
    builder_.for_each_index("tap", window_.kernel_shape(),
                            [&](const Shape& tap) { add_tap(start, tap, weights, lanes, scratch); });
    for_each_output(start, [&](Shape index, const PrimExpr& place) {
      index.back() = first_filter + vector * width;
      Evaluator(kernel_, builder_).finish_anchor(index, builder_.let(loop::load(scratch, place)), lanes);
    });
  });
}

}  // namespace planish::kernels
