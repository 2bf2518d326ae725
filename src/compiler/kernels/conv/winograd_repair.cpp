#include "compiler/kernels/conv/winograd_repair.h"

#include "ir/graph/ops.h"

namespace planish::kernels {

using loop::PrimExpr;

namespace {

/// The stored numbers along one axis, each with its coefficient in a tap.
using TapShares = std::vector<std::pair<Dim, PrimExpr>>;

TapShares shares_in(loop::Builder& builder, const WinogradLayer& layer, const Shape& tap, int axis) {
  const bool is_transformed = axis + layer.run_time_axes < 2;
  if (!is_transformed) return {{tap[axis], loop::real(1)}};
  TapShares shares;
  for (const auto& [point, by_tap] : layer.transform.recovery()) {
    PrimExpr share = loop::real(by_tap[0]);
    for (std::int64_t other = 1; other < std::ssize(by_tap); ++other)
      share = loop::select(loop::equal(tap[axis], Dim(other)), loop::real(by_tap[other]), share);
    shares.emplace_back(point, builder.let(share, "share"));
  }
  return shares;
}

/// `fold_strides` fills the last row and column of the unfolded filter with zeros, which must not meet a NaN.
PrimExpr holds_weight(const WinogradLayer& layer, const Shape& tap, const Dim& channel) {
  if (!layer.conv.has(ops::kFoldedStrideAttr)) return loop::boolean(true);
  const Dim pixel = channel / (layer.channels / 4);
  const Dim last = 2 * layer.window.kernel[0] - 1;
  return loop::both(loop::less(2 * tap[0] + pixel / 2, last), loop::less(2 * tap[1] + pixel % 2, last));
}

/// Calls `body` for each channel that has a weight at `tap`, with that weight for a vector of filters. `stored_at`
/// reads such a vector from a row of the stored weights.
void for_each_weight(loop::Builder& builder, const WinogradLayer& layer, const Shape& tap,
                     const std::function<PrimExpr(const Dim& row)>& stored_at,
                     const std::function<void(const Dim& channel, const PrimExpr& weight)>& body) {
  const TapShares rows = shares_in(builder, layer, tap, 0);
  const TapShares columns = shares_in(builder, layer, tap, 1);
  builder.for_each("channel", layer.channels, [&](const Dim& channel) {
    builder.branch(holds_weight(layer, tap, channel), [&] {
      PrimExpr weight = loop::real(0);
      for (const auto& [row, row_share] : rows) {
        for (const auto& [column, column_share] : columns) {
          const PrimExpr stored = stored_at(layer.stored_row(row, column, channel));
          weight = builder.let(loop::multiply_add(stored, row_share * column_share, weight));
        }
      }
      body(channel, weight);
    });
  });
}

}  // namespace

void repair_patch(Kernel& kernel, const WinogradLayer& given, const View& input, const Shape& start,
                  const Panels& panels, const Panel& panel, const Dim& first_filter, const PrimExpr& scratch) {
  loop::Builder& builder = kernel.builder();
  const int width = kernel.lanes();
  const int side = given.transform.outputs();
  const WinogradLayer layer = given.takes_words ? WinogradLayer(given.conv, {side, 2}) : given;
  const View taps = given.takes_words ? kernel.operand(ops::cast(layer.stored_weights(), ElementType::bf16),
                                                       Kernel::Need::contiguous_rows)
                                      : View();
  const Extents& apart = layer.window.dilations;
  // Calls `body` for each output of the patch that lies in the image, with its index and its place in `scratch`.
  const auto for_each_output = [&](const std::function<void(const Shape&, const PrimExpr&)>& body) {
    builder.for_each_index("output", {side, side}, [&](const Shape& at) {
      const Shape index{start[0], start[1] + at[0] * apart[0], start[2] + at[1] * apart[1], 0};
      builder.branch(is_in_image(index, layer.conv.output()),
                     [&] { body(index, loop::ramp((at[0] * side + at[1]) * width, 1, width)); });
    });
  };
  builder.for_each("vector", ceil_div(panel.columns, width), [&](const Dim& vector) {
    const Lanes lanes{width, panel.columns % width == 0 ? Dim(width) : panel.columns - vector * width};
    const PrimExpr filters = builder.let(loop::address(panel.pointer, vector * width), "filters");
    const auto stored_at = [&](const Dim& row) {
      if (given.takes_words) {
        const PrimExpr place = loop::ramp(taps.at({row, first_filter + vector * width}), 1, width);
        return widened(kernel, loop::load(taps.pointer, place, lanes.mask()));
      }
      const PrimExpr stored = loop::load(filters, loop::ramp(row * panel.pitch, 1, width), lanes.mask());
      return panels.restored(stored, row, first_filter + vector * width);
    };
    for_each_output([&](const Shape&, const PrimExpr& place) { builder.store(scratch, place, loop::real(0)); });
    builder.for_each_index("tap", layer.window.kernel_shape(), [&](const Shape& tap) {
      for_each_weight(builder, layer, tap, stored_at, [&](const Dim& channel, const PrimExpr& weight) {
        for_each_output([&](const Shape& index, const PrimExpr& place) {
          const Shape source = layer.window.source(index, tap);
          builder.branch(is_in_image(source, layer.conv.inputs[0]), [&] {
            const PrimExpr x = loop::load(input.address(source), channel);
            builder.store(scratch, place, loop::multiply_add(x, weight, loop::load(scratch, place)));
          });
        });
      });
    });
    for_each_output([&](Shape index, const PrimExpr& place) {
      index.back() = first_filter + vector * width;
      Evaluator(kernel).finish_anchor(index, builder.let(loop::load(scratch, place)), lanes);
    });
  });
}

}  // namespace planish::kernels
