#pragma once

#include "ir/loop/builder.h"

namespace planish::loop {

/// The first of two parts of ln 2, short enough for its product with an exponent to be exact.
constexpr double kLn2High = 0x1.63p-1;  // NOLINT(modernize-use-std-numbers)

/// In f32, exp is 0 below the lowest exponent, and infinite above the highest.
constexpr double kLowestExponent = -105;
constexpr double kHighestExponent = 89;
/// A softmax weight below 2 to this power is taken for zero.
constexpr double kLowestWeightExponent = -80;

/// `size`, an f32 that is not negative, with the sign of `x`.
PrimExpr with_sign_of(const PrimExpr& x, const PrimExpr& size);

/// Evaluates a polynomial by Horner's rule. The constant coefficient comes first.
PrimExpr polynomial(const PrimExpr& x, const std::vector<double>& coefficients);

/// e to the `x`. For f32 it stays in vector registers, and keeps NaN, infinity and subnormal results.
PrimExpr exp(Builder& builder, const PrimExpr& x);
/// exp in fewer instructions, for an f32 `x` that cannot overflow it: one below 64.
PrimExpr exp_of_non_positive(Builder& builder, const PrimExpr& x);

/// A softmax weight: 2 to the `x`, which is f32 and not positive. Results below 2^-80 are flushed to 0, so that
/// subnormals never slow the sums that follow. A coarse one is for weights that are then rounded to about 13 bits.
PrimExpr weight_of(Builder& builder, const PrimExpr& x, bool is_coarse);
/// The relative error of a coarse weight.
inline constexpr double kCoarseWeightError = 1.02e-4;

/// For f32 the functions below also stay in vector registers, and are within 4 ulps.
PrimExpr log(Builder& builder, const PrimExpr& x);
PrimExpr tanh(Builder& builder, const PrimExpr& x);
PrimExpr erf(Builder& builder, const PrimExpr& x);
PrimExpr sin(Builder& builder, const PrimExpr& x);
PrimExpr cos(Builder& builder, const PrimExpr& x);

}  // namespace planish::loop
