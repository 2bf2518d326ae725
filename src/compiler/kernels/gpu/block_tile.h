// One thread block's tile of a matrix product. The threads go through K a chunk at a time, and while they multiply one
// chunk in shared memory, the next ones are on their way there.
#pragma once

#include "compiler/kernels/gpu/tile_operand.h"

namespace planish::kernels::gpu {

struct BlockTile {
  Tiling tiling;
  ElementType dtype;  ///< In which the operands are multiplied.
  Dim depth;
  TileOperand left;
  TileOperand right;
  Dim first_row;
  Dim first_column;
  Dim first_chunk;
  Dim num_chunks;
};

using Drain = std::function<void(const Dim& row, const Dim& column, const loop::PrimExpr& sums)>;

/// Emits the whole body of a launch. `drain` gets each vector of `width` columns that lies inside the result, whose
/// columns must be a multiple.
void multiply_tile(Kernel& kernel, const Dim& thread, const BlockTile& tile, int width, const Drain& drain);

}  // namespace planish::kernels::gpu
