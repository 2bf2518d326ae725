// How a matrix product is cut into the tiles of thread blocks, and the model of cycles that chooses among the ways.
#pragma once

#include "compiler/kernels/kernel.h"

namespace planish::kernels::gpu {

struct Tiling {
  /// What holds a patch of accumulators: a thread, or on tensor cores a warp or Hopper's group of four warps.
  enum class Owner : std::uint8_t { thread, warp, group };

  Owner owner;
  int own_rows;
  int own_columns;
  int down;  ///< The owners along a tile's rows, and along its columns.
  int across;
  int depth;                ///< The length of a chunk of K.
  int stages = 2;           ///< The chunks that shared memory holds.
  int resident_blocks = 1;  ///< Left to choose this itself, CUDA's assembler spills registers to fit more.

  int rows() const { return own_rows * down; }
  int columns() const { return own_columns * across; }
  int owner_threads() const;
  /// The owners that are left over each take a slice of every chunk, and their sums meet at the end.
  int slices() const;
  std::string str() const;
};

/// How an operand's neighbours in memory can be read together.
struct OperandRuns {
  bool along_depth;  ///< Otherwise, they differ in the row or the column.
  /// The length of a vector that can be read at once. It is a power of two, and such a vector starts at a multiple.
  int longest = 1;

  /// The length that a thread fetches for a tile of `outers` rows or columns, which no run may straddle.
  int in_tile(int outers, ElementType staged) const;
};

/// What the choice of a tiling depends on.
struct ProductSizes {
  ElementType dtype;  ///< Of the operands.
  Dim groups;
  Dim rows;
  Dim columns;
  Dim depth;
  OperandRuns left;
  OperandRuns right;
  bool are_copied;  ///< Both reach shared memory in the background. Otherwise, further stages would stay empty.

  Dim count_tiles(const Tiling& tiling) const {
    return groups * ceil_div(rows, tiling.rows()) * ceil_div(columns, tiling.columns());
  }
};

struct TilePlan {
  Tiling tiling;
  Dim parts;  ///< Into how many K is split between blocks (split-K), since the tiles are too few to fill the GPU.
  std::optional<Tiling> on_hopper;  ///< If set, Hopper uses this one, and does not split K.
  Condition applies = Condition();
};

/// Exactly one of the plans applies in a run. There are two if the rows are free, and many would want other tiles.
std::vector<TilePlan> plan_tiles(Kernel& kernel, const ProductSizes& sizes);

inline ElementType accumulator_type(ElementType operands) { return is_half(operands) ? ElementType::f32 : operands; }
/// The type that the operands have in shared memory.
ElementType staged_type(const Tiling& tiling, ElementType operands);
/// How many neighbours of that type a thread moves at once.
int widest_run(ElementType staged);
std::int64_t most_shared_bytes(const Gpu& gpu, const Tiling& tiling);

}  // namespace planish::kernels::gpu
