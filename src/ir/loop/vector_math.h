#pragma once

#include "ir/loop/builder.h"

namespace planish::loop {

/// e to the `x`. For f32 it stays in vector registers, and keeps NaN, infinity and subnormal results.
Expr exp(Builder& builder, const Expr& x);
/// exp in fewer instructions, on a target that has `times_power_of_two`.
Expr exp_by_scaling(Builder& builder, const Expr& x);
/// exp in fewer instructions, for an f32 `x` that is not above zero.
Expr exp_of_non_positive(Builder& builder, const Expr& x);

/// 2 to the `x`, which is f32 and not positive. What would be too small to matter in a softmax is 0, so no sum that it
/// weighs is slowed by subnormals.
Expr weight_of(Builder& builder, const Expr& x);

/// For f32 these too stay in vector registers, and are within 4 ulps.
Expr log(Builder& builder, const Expr& x);
Expr tanh(Builder& builder, const Expr& x);
Expr erf(Builder& builder, const Expr& x);
Expr sin(Builder& builder, const Expr& x);
Expr cos(Builder& builder, const Expr& x);

}  // namespace planish::loop
