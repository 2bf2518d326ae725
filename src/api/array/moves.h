// Nodes that move elements and change none. They need no kernel, so nothing is compiled for a new type or pattern.
#pragma once

#include "api/array/view.h"

namespace planish::lazy {

/// A copy of the elements, whose base must be evaluated.
Memory dense_copy(const NodePtr& source);
/// Computes a view: shares its base's memory if it has an axis and is dense there, and otherwise copies it.
Memory materialize(const NodePtr& view);

/// Where a part goes in a larger, dense array.
struct Placed {
  array part;
  Layout layout;
};

/// Makes an array of parts that cover it. `build` does the same in a graph, from the parts and then `others`.
array assembled(const Extents& shape, const std::vector<Placed>& parts, const std::vector<array>& others, Build build);
/// `x` with a part replaced. If nothing else can reach the memory of `x`, only that part is written.
array overwritten(const array& x, const Placed& placed);

// For these two, `positions` is a vector of int32, uint32 or int64, all of them within the middle axis.

/// From [outer, length, inner], takes [outer, positions, inner].
array gathered(const array& x, const array& positions);
/// The reverse, in which `x` has any shape that is [outer, `length`, inner] in memory. The last update of a position
/// wins. The memory of `x` is reused as by `overwritten`.
array scattered(const array& x, std::int64_t length, const array& positions, const array& updates);

/// Returns whether only the node that is being computed can reach the memory of `input`, and so may overwrite it.
inline bool is_unshared(const NodePtr& input) { return input.use_count() == 1 && input->data.use_count() == 1; }

}  // namespace planish::lazy
