// The packer: lays weights out as the microkernel and its instruction read them.
#pragma once

#include "compiler/kernels/gemm/pairing.h"
#include "compiler/kernels/gemm/tile_shape.h"

namespace planish::kernels {

/// Turns weights of bf16 or bytes, [..., depth, columns], into fewer rows of i32, each a dot group. Zeros fill the
/// last.
graph::Value as_dot_groups(graph::Value weights);

/// The right operand of a product, [groups, depth, columns], cut into panels as wide as a tile.
///
/// Weights are packed so that each panel is one sequential stream: a group's whole panels in order, then a narrower
/// one for the remaining columns. The older CPUs of a library take each in several narrower ones. An operand that is
/// computed during the run is read where it is. For a paired tile the weights are balanced, and their factors follow
/// the panels.
class Panels : KernelWriter {
 public:
  /// `interleave` is that of the product's format. Above 1, it must divide the depth, and `matrices` must be weights.
  /// For a paired tile, the depth consists of `parts` equal matrices, each of which is balanced alone.
  Panels(Kernel& kernel, graph::Value matrices, const TileShape& tile, int interleave = 1, std::int64_t parts = 1);

  Dim count() const { return ceil_div(columns_, width_); }
  int width() const { return width_; }

  /// Generates `body` once for whole panels and once for the narrower last one.
  void with_panel(const Dim& group, const Dim& number, const std::function<void(const Panel&)>& body) const;

  /// What tile number `tile` of `tiles` should prefetch, if each of them reads `depth` dot groups of `panel` and then
  /// all go on to the weights that follow, or to those `next` elements on. Sharing the work out keeps memory busy
  /// during every tile, not just the first.
  Lookahead lookahead(const Panel& panel, const Dim& depth, const Dim& tile, const Dim& tiles,
                      const std::optional<Dim>& next = {}) const;

  /// The paired products with one part of the depth. `notes` has room for those of `rows` rows.
  PairedProduct paired(const Dim& part, const loop::PrimExpr& notes, std::int64_t rows) const;
  /// The model's own weights, from a vector of the stored ones at depth `k` and from `column` on.
  loop::PrimExpr restored(const loop::PrimExpr& stored, const Dim& k, const Dim& column) const;

 private:
  loop::PrimExpr factors_of(const Dim& part) const;

  Dim depth_;
  Dim columns_;
  int width_;
  int stored_width_;
  int interleave_;
  bool packed_;
  std::int64_t last_pitch_ = 0;
  std::int64_t balanced_depth_ = 0;  ///< Of one part, or 0 if the weights are not balanced.
  Dim first_factor_;
  View view_;
};

}  // namespace planish::kernels
