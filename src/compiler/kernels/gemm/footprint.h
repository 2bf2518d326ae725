// Prefetching what lies around a tile: its result, the epilogue's operands, and later inputs. Zen 5 drops most of a
// burst of prefetches, so these go out a few at a time from the microkernel's loop.
#pragma once

#include "compiler/kernels/kernel.h"

namespace planish::kernels {

/// Memory with a row for each row of a tile. It may lie outside its tensor, since it is only prefetched.
struct Footprint {
  loop::PrimExpr pointer;
  Dim pitch;
  std::int64_t length;  ///< Of a row, in elements.
};

/// The footprints of the epilogue, for rows of `length` elements that start at the indices `first`, `second` and so on.
std::vector<Footprint> epilogue_footprints(Kernel& kernel, const Shape& first, const Shape& second,
                                           std::int64_t length);

/// Piece number `piece` of each row of `whole`, if that is cut into `pieces`.
Footprint piece_of(const Footprint& whole, const Dim& piece, std::int64_t pieces);

/// Prefetches the share of `rows` rows that falls to one of the `steps` of a loop.
void prefetch_share(loop::Builder& builder, const Footprint& footprint, int rows, const Dim& step, std::int64_t steps);

}  // namespace planish::kernels
