// The packer: lays weights out as the microkernel and its instruction read them.
#pragma once

#include "compiler/kernels/gemm/tile.h"
#include "compiler/kernels/gemm/tile_shape.h"

namespace planish::kernels {

/// Turns weights of bf16 or bytes, [..., depth, columns], into fewer rows of i32, each a dot group. Zeros fill the
/// last.
graph::Value as_dot_groups(graph::Value weights);

/// The right operand of a product, [groups, depth, columns], cut into panels as wide as a tile.
///
/// Weights are packed so that each panel is one sequential stream: a group's whole panels in order, then a narrower
/// one for the remaining columns. The older CPUs of a library take each in several narrower ones. An operand that is
/// computed during the run is read where it is.
class Panels : KernelWriter {
 public:
  /// `interleave` is that of the product's format. Above 1, it must divide the depth, and `matrices` must be weights.
  Panels(Kernel& kernel, graph::Value matrices, const TileShape& tile, int interleave = 1);

  Dim count() const { return ceil_div(columns_, width_); }
  int width() const { return width_; }

  /// Generates `body` once for whole panels and once for the narrower last one.
  void with_panel(const Dim& group, const Dim& number, const std::function<void(const Panel&)>& body) const;

  /// What tile number `tile` of `tiles` should prefetch, if each of them reads `depth` dot groups of `panel` and then
  /// all go on to the weights that follow, or to those `next` elements on. Sharing the work out keeps memory busy
  /// during every tile, not just the first.
  Lookahead lookahead(const Panel& panel, const Dim& depth, const Dim& tile, const Dim& tiles,
                      const std::optional<Dim>& next = {}) const;

 private:
  Dim depth_;
  Dim columns_;
  int width_;
  int stored_width_;
  int interleave_;
  bool packed_;
  std::int64_t last_pitch_ = 0;
  View view_;
};

}  // namespace planish::kernels
