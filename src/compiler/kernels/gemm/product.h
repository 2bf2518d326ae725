#pragma once

#include "compiler/kernels/gemm/panels.h"

namespace planish::kernels {

/// What a tile multiplies next: part `number` of `parts` equal ones of the depth. The panel starts at that part.
struct Pass {
  Dim group;
  Dim first_row;
  Panel panel;
  Lookahead lookahead;
  Dim number = 0;
  std::int64_t parts = 1;
};

/// Independent matrix products, whose left operand is reached through a callback.
struct Product {
  Dim groups;
  Dim rows;
  /// [groups or 1, depth, columns]
  graph::Value right;
  /// The floats of the left operand that each further row brings into the cache.
  Dim floats_per_row;

  std::function<void(Tile& tile, const Pass&)> accumulate;
  /// The position of an element in the anchor's result.
  std::function<Shape(const Dim& group, const Dim& row, const Dim& column)> result_index;
  std::optional<TileShape> tile;  ///< If the caller has chosen it.
  /// The depth is so many runs, each of which may be cut into equal parts. With 0 it stays whole.
  std::int64_t runs = 0;
};

/// Chooses the tile and the cache blocking, spreads the blocks over threads, and applies the kernel's epilogue.
std::string generate_product(Kernel& kernel, const Product& product);

}  // namespace planish::kernels
