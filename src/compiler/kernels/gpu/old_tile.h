// One thread block's tile of a matrix product. The threads go through K a chunk at a time: they copy a chunk of each
// operand to shared memory, and fetch the next into registers while they multiply.
#pragma once

#include "compiler/kernels/gpu/threads.h"

namespace planish::kernels::gpu::old {

/// One operand of a tile. Its outer index counts the rows of the left operand or the columns of the right, and `depth`
/// runs along K.
struct TileOperand {
  Dim count;
  bool is_contiguous_in_depth;
  /// Computes the part of an index that does not change along K, once for each outer index that a thread fetches.
  std::function<Shape(const Dim& outer)> locate;
  std::function<loop::PrimExpr(Evaluator&, const Shape& located, const Dim& depth)> read;
};

struct Tiling {
  int rows;
  int columns;
  int depth;  ///< The length of a chunk of K.
  /// The accumulators that one thread holds, or on tensor cores one warp.
  int own_rows;
  int own_columns;
  bool on_tensor_cores = false;

  std::string str() const;
};

struct BlockTile {
  Tiling tiling;
  ElementType dtype;  ///< Of the operands.
  Dim depth;
  TileOperand left;
  TileOperand right;
  Dim first_row;
  Dim first_column;
  Dim first_chunk = 0;
  Dim end_chunk = ceil_div(depth, tiling.depth);
};

inline ElementType accumulator_type(ElementType operands) { return is_half(operands) ? ElementType::f32 : operands; }

using Drain = std::function<void(const Dim& row, const Dim& column, const loop::PrimExpr& accumulator)>;

/// Emits the tile. All threads of the block must reach this code. `drain` gets each accumulator that lies inside the
/// result.
void multiply(Kernel& kernel, const Dim& thread, const BlockTile& tile, const Drain& drain);

}  // namespace planish::kernels::gpu
