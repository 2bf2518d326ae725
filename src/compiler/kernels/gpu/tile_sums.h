// The accumulators that a thread holds of its block's tile, and the instructions that add to them.
#pragma once

#include <memory>

#include "compiler/kernels/gpu/tile_operand.h"

namespace planish::kernels::gpu {

class TileSums {
 public:
  /// A vector of neighbours in one row of the tile.
  struct Piece {
    Dim row;
    Dim column;
    loop::PrimExpr sums;
  };

  static std::unique_ptr<TileSums> make(Kernel& kernel, const Dim& thread, const Tiling& tiling, ElementType operands);
  virtual ~TileSums() = default;

  /// Adds the product of this thread's slice of the chunks in `stage`.
  virtual void add(const StagedOperand& left, const StagedOperand& right, const Dim& stage) const = 0;
  /// On Hopper `add` only starts the work. This waits until no more than `pending` calls are unfinished.
  virtual void await(int /*pending*/) const {}

  Dim slice;
  std::vector<Piece> pieces;
};

/// Calls a function of Hopper that makes this thread's stores to shared memory visible to the tensor cores.
void publish_to_tensor_cores(loop::Builder& builder);

}  // namespace planish::kernels::gpu
