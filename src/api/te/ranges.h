// Symbolic bounds of indices.
#pragma once

#include "base/dim.h"

namespace planish::te {

/// The bounds of an index. Both are inclusive.
struct IndexRange {
  Dim low;
  Dim high;
};

/// The extent of each loop, by its symbol. Loops start at zero, and are assumed not to be empty.
using LoopExtents = std::map<std::string, Dim>;

/// Bounds on `index` that do not use the loops, if any can be found.
std::optional<IndexRange> range_of(const Dim& index, const LoopExtents& loops);

/// True if `index` is affine in the loops, so that it really reaches both bounds that `range_of` gives.
bool is_affine(const Dim& index, const LoopExtents& loops);

}  // namespace planish::te
