// Functions of f32 in about half the usual instructions, for a target that has `times_power_of_two`. Such a target also
// looks up a table of 16 floats, and takes a number's fraction, in one instruction each.
#pragma once

#include "ir/loop/vector_math.h"

namespace planish::loop {

/// True if `x` is one or several whole registers of f32, as the functions below need it.
bool suits_table_math(const PrimExpr& x);

/// `exp` of the lesser of `x` and `highest`.
PrimExpr exp_by_table(Builder& builder, const PrimExpr& x, double highest = kHighestExponent);
/// `erf`, within 2 ulps.
PrimExpr erf_by_table(Builder& builder, const PrimExpr& x);
/// `tanh`, within 2 ulps.
PrimExpr tanh_by_table(Builder& builder, const PrimExpr& x);
/// `weight_of`, with the same error.
PrimExpr weight_by_scaling(Builder& builder, const PrimExpr& x, bool is_coarse);

}  // namespace planish::loop
