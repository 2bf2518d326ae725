// The left operand of a paired matmul or direct convolution: a block of rows, prepared in each thread's own memory.
#pragma once

#include "compiler/kernels/gemm/product.h"

namespace planish::kernels {

class PairedRows : KernelWriter {
 public:
  /// A block has up to `tiles` tiles of `height` rows, and takes the depth in `parts`. If `shares_blocks`, several
  /// tasks work on each block. Must be made before the loop over the tasks.
  PairedRows(Kernel& kernel, const Product& product, const Panels& panels, int height, std::int64_t tiles,
             std::int64_t parts, bool shares_blocks);

  /// Prepares one part of the block of `tiles` tiles from `first_tile` on, unless the worker's last task did.
  void prepare(const Dim& worker, const Dim& first_tile, const Dim& tiles, const Dim& part);
  /// Fills a new tile from the block that was prepared last.
  void multiply(Tile& tile, const TilePass& pass, const Dim& first_column) const;

 private:
  void prepare_tile(const Dim& first_row, const Dim& part) const;
  std::vector<loop::PrimExpr> rows_from(const Dim& first_row, int count) const;

  const Product& product_;
  const Panels& panels_;
  int height_;
  std::int64_t tiles_;
  std::int64_t parts_;
  std::int64_t pitch_;
  /// The first tile of the block that each worker holds. Empty if no task can use the block of another.
  std::function<loop::PrimExpr(const Dim& worker)> held_by_;

  Dim block_start_;  ///< The first row of the prepared block.
  loop::PrimExpr block_;
  std::optional<PairedProduct> paired_;
};

}  // namespace planish::kernels
