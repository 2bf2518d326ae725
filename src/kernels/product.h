#pragma once

#include "kernels/panels.h"

namespace planish::kernels {

/// Independent matrix products, whose left operand is reached through a callback.
struct Product {
  Dim groups;
  Dim rows;
  /// [groups or 1, depth, columns]
  graph::Value right;
  /// The floats of the left operand that each further row brings into the cache.
  Dim floats_per_row;

  /// Adds the whole depth to `tile`, for the rows from `first_row` on.
  std::function<void(Tile& tile, const Dim& group, const Dim& first_row, const Panel&, const Lookahead&)> accumulate;
  /// The position of an element in the anchor's result.
  std::function<Shape(const Dim& group, const Dim& row, const Dim& column)> result_index;
  std::optional<TileShape> tile;  ///< If the caller has chosen it.
};

/// Chooses the tile and the cache blocking, spreads the blocks over threads, and applies the kernel's epilogue.
std::string generate_product(Kernel& kernel, const Product& product);

}  // namespace planish::kernels
