// Winograd's transforms mix all the pixels of a patch, so one NaN or infinity would spoil outputs that never read it.
// A patch with any such output is therefore computed again as a direct convolution. The taps for that are recovered
// from the transformed weights, so the library stores nothing more.
#pragma once

#include "compiler/kernels/conv/winograd_transform.h"
#include "compiler/kernels/gemm/panels.h"

namespace planish::kernels {

class WinogradRepair {
 public:
  WinogradRepair(Kernel& kernel, const WinogradTransform& transform, int run_time_axes, const View& input);

  /// Stores the outputs of the patch at `start` for the filters of one panel. `scratch` holds a vector for each output.
  void recompute(const Shape& start, const Panel& panel, const Dim& first_filter, const loop::PrimExpr& scratch) const;

 private:
  /// The stored numbers along one axis, each with its coefficient in a tap.
  using Shares = std::vector<std::pair<Dim, loop::PrimExpr>>;

  Shares shares_in(const Dim& tap, bool is_transformed) const;
  /// Where a panel holds the number at `row` and `column` of a channel's filter.
  Dim panel_row_of(const Dim& row, const Dim& column, const Dim& channel) const;
  loop::PrimExpr holds_weight(const Shape& tap, const Dim& channel) const;
  void add_tap(const Shape& start, const Shape& tap, const Panel& weights, const Lanes& lanes,
               const loop::PrimExpr& accumulators) const;
  /// Calls `body` for each output of the patch that lies in the image, with its index and its place among the
  /// accumulators.
  void for_each_output(const Shape& start, const std::function<void(const Shape&, const loop::PrimExpr&)>& body) const;

  Kernel& kernel_;
  loop::Builder& builder_;
  const graph::Node& conv_;
  const graph::Window& window_;
  const WinogradTransform& transform_;
  int run_time_axes_;
  const View& input_;
  Dim channels_;
};

}  // namespace planish::kernels
