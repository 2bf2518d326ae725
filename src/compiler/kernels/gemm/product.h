// The loops around the microkernel: cache blocking, split-K, threads and the epilogue.
#pragma once

#include "compiler/kernels/gemm/panels.h"

namespace planish::kernels {

/// One pass of a tile over the depth, or under split-K over part `number` of `parts` equal ones. The panel starts at
/// that part.
struct TilePass {
  Dim group;
  Dim first_row;
  Panel panel;
  Lookahead lookahead;
  Dim number = 0;
  std::int64_t parts = 1;
};

/// Independent matrix products, whose left operand is reached through a callback.
struct Product {
  ProductAxes axes;
  /// [groups or 1, depth in dot groups, columns]
  graph::Value right;
  /// The dot groups of the left operand that each further row brings into the cache.
  Dim dot_groups_per_row;

  std::function<void(Tile& tile, const TilePass&)> accumulate;
  std::optional<TileShape> tile;  ///< If the caller has chosen it.
  /// The depth consists of this many equal segments, such as a convolution's taps, and split-K may cut each further.
  /// Dot groups of bf16 or bytes must be contiguous in a segment. With 0 the depth stays whole.
  std::int64_t segments = 0;
  /// The address of one segment of a row, if segments are contiguous. Only then can the product be paired.
  std::function<loop::PrimExpr(const Dim& row, const Dim& segment)> segment_start = {};
  Dim row_pitch = 0;  ///< The elements between those addresses for most neighbouring rows.
  /// Set if so many segments are zeros, as in a convolution's padding, that tiles should skip them. It gives the
  /// condition that a row's segment is not such a one.
  std::function<loop::PrimExpr(const Dim& row, const Dim& segment)> has_segment = {};

  /// The condition that any of `count` rows from `first_row` on has numbers in one of the `parts` of split-K.
  loop::PrimExpr has_part(const Dim& first_row, int count, const Dim& part, std::int64_t parts) const;
};

/// The kernel's anchor, a matmul, with `right` as its right operand: [..., depth in dot groups, columns].
Product matmul_product(Kernel& kernel, graph::Value right);

/// Chooses the tile and the cache blocking, spreads the blocks over threads, and applies the kernel's epilogue.
std::string generate_product(Kernel& kernel, const Product& product);

}  // namespace planish::kernels
