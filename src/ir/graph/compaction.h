#pragma once

#include "ir/graph/op.h"

namespace planish::ops {

extern const graph::OpDef kCompact;

/// i64[count]: the first positions at which the vector `mask` is true. It must have at least so many.
graph::Value compact(graph::Value mask, const Dim& count);

/// Writes the loop of `compact` for the positions from `first` up to before `end`. `found` is a mutable i64 that counts
/// the true ones so far.
void write_compaction(loop::Builder& builder, const loop::PrimExpr& mask, const Dim& first, const Dim& end,
                      const loop::PrimExpr& found, const loop::PrimExpr& result, const Dim& count);

}  // namespace planish::ops
