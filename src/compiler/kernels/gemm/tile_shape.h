// The cost model that chooses the shape of the microkernel's register tile.
#pragma once

#include "compiler/kernels/gemm/multiplier.h"
#include "compiler/kernels/kernel.h"

namespace planish::kernels {

/// Split-K repays keeping the accumulators in memory only if so many tiles of rows share each part of a panel.
constexpr std::int64_t kFewestTilesToSplit = 6;

struct ProductSize {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;  ///< In dot groups.
  ProductFormat format = {};
  bool may_pair = false;   ///< The choice includes paired tiles.
  bool may_split = false;  ///< Split-K can keep a long panel in L2, given enough tiles of rows.
};

struct TileShape {
  int rows;
  int vectors;
  double cycles;           ///< The estimate for the whole product.
  int panel = 0;           ///< The columns of a packed panel, which those of the tile divide.
  bool is_paired = false;  ///< The cycles then include preparing the rows.
};

/// In a tuning record, 604 is 6 rows by 4 vectors, and 10803 a paired tile of 8 by 3.
inline int knob_code(const TileShape& tile) { return (tile.is_paired ? 10000 : 0) + 100 * tile.rows + tile.vectors; }

/// The shape with the fewest estimated cycles among those that fit the target's registers.
TileShape choose_tile(const Target& target, const ProductSize& size);

/// The best shape for a product with weights, whose panels are packed for the best CPU of a library.
TileShape choose_tile(const KernelOptions& options, const ProductSize& size);

/// The shape for a product with weights, or the tuner's if it has found a better one.
TileShape tuned_tile(Kernel& kernel, const ProductSize& size);

}  // namespace planish::kernels
