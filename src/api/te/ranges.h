// Symbolic bounds of indices.
#pragma once

#include "base/dim.h"

namespace planish::te {

/// Inclusive.
struct Range {
  Dim low;
  Dim high;
};

/// By symbol: each runs from zero to its extent, and that is not zero.
using LoopExtents = std::map<std::string, Dim>;

/// Bounds on `index` that do not use the loops, if any can be found.
std::optional<Range> range_of(const Dim& index, const LoopExtents& loops);

/// Then `index` reaches both ends of its range.
bool is_affine(const Dim& index, const LoopExtents& loops);

}  // namespace planish::te
