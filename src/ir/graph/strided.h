#pragma once

#include "ir/graph/ops.h"

namespace planish::ops {

/// A view of the vector `x` in which element `index` is x[offset + dot(index, strides)]. That must be in range.
Value as_strided(Value x, const Shape& shape, const Shape& strides, const Dim& offset);

/// As `cumulative`, but an f32 total is kept in f64 and only rounded for the result.
Value precise_cumulative(Reduction kind, Value x, int axis);

}  // namespace planish::ops
