// One block's tile of a product. Its threads copy a slice of each operand to shared memory, and fetch the next into
// registers while they multiply.
#pragma once

#include "compiler/kernels/gpu/threads.h"

namespace planish::kernels::gpu {

/// The rows of the left operand, or the columns of the right.
struct Lines {
  Dim count;
  bool is_contiguous_in_depth;
  /// Works out, once for each line that a thread fetches, what does not change with the depth.
  std::function<Shape(const Dim& line)> locate;
  std::function<loop::Expr(Evaluator&, const Shape& located, const Dim& depth)> read;
};

/// Lines of `matrices`: one of the last two axes has the lines, and the other the depth.
Lines lines_of(Kernel& kernel, graph::Value matrices, const Shape& batch, int depth_axis);

struct Tiling {
  int rows;
  int columns;
  int depth;  ///< Of a step.
  /// What one thread holds, or on tensor cores one warp.
  int own_rows;
  int own_columns;
  bool on_tensor_cores = false;

  std::string str() const;
};

struct BlockTile {
  Tiling tiling;
  DType dtype;  ///< Of the operands.
  Dim depth;
  Lines left;
  Lines right;
  Dim first_row;
  Dim first_column;
  Dim first_step = 0;
  Dim end_step = ceil_div(depth, tiling.depth);
};

inline DType sum_type(DType operands) { return is_half(operands) ? DType::f32 : operands; }

using Drain = std::function<void(const Dim& row, const Dim& column, const loop::Expr& sum)>;

/// All threads of the block must reach it. `drain` gets the sums that lie inside the result.
void multiply(Kernel& kernel, const Dim& thread, const BlockTile& tile, const Drain& drain);

}  // namespace planish::kernels::gpu
