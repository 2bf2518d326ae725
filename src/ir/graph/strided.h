#pragma once

#include "ir/graph/ops.h"

namespace planish::ops {

/// A view of the vector `x` in which element `index` is x[offset + dot(index, strides)]. That must be in range.
Value as_strided(Value x, const Shape& shape, const Shape& strides, const Dim& offset);

/// i64 of the shape of `x`: each element's own index along `axis`. Unlike a broadcast `iota`, it fuses with its reader.
Value positions_along(Value x, int axis);

/// As `cumulative`, but an f32 total is kept in f64 and only rounded for the result.
Value precise_cumulative(Reduction kind, Value x, int axis);

}  // namespace planish::ops
