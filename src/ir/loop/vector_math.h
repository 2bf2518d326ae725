#pragma once

#include "ir/loop/builder.h"

namespace planish::loop {

/// Evaluates a polynomial by Horner's rule. The constant coefficient comes first.
PrimExpr polynomial(const PrimExpr& x, const std::vector<double>& coefficients);

/// e to the `x`. For f32 it stays in vector registers, and keeps NaN, infinity and subnormal results.
PrimExpr exp(Builder& builder, const PrimExpr& x);
/// exp in fewer instructions, on a target that has `times_power_of_two`.
PrimExpr exp_by_scaling(Builder& builder, const PrimExpr& x);
/// exp in fewer instructions, for an f32 `x` that is not above zero.
PrimExpr exp_of_non_positive(Builder& builder, const PrimExpr& x);

/// A softmax weight: 2 to the `x`, which is f32 and not positive. Results below 2^-80 are flushed to 0, so that
/// subnormals never slow the sums that follow.
PrimExpr weight_of(Builder& builder, const PrimExpr& x);

/// For f32 the functions below also stay in vector registers, and are within 4 ulps.
PrimExpr log(Builder& builder, const PrimExpr& x);
PrimExpr tanh(Builder& builder, const PrimExpr& x);
PrimExpr erf(Builder& builder, const PrimExpr& x);
PrimExpr sin(Builder& builder, const PrimExpr& x);
PrimExpr cos(Builder& builder, const PrimExpr& x);

}  // namespace planish::loop
