// Functions of vectors of f32 that build on those of vector_math.h. They are within 4 ulps. A GPU has its own, and
// other types go to the C library.
#pragma once

#include "ir/loop/builder.h"

namespace planish::loop {

PrimExpr expm1(Builder& builder, const PrimExpr& x);
PrimExpr log1p(Builder& builder, const PrimExpr& x);
PrimExpr asin(Builder& builder, const PrimExpr& x);
PrimExpr acos(Builder& builder, const PrimExpr& x);
PrimExpr atan(Builder& builder, const PrimExpr& x);
PrimExpr sinh(Builder& builder, const PrimExpr& x);
PrimExpr cosh(Builder& builder, const PrimExpr& x);
PrimExpr asinh(Builder& builder, const PrimExpr& x);
PrimExpr acosh(Builder& builder, const PrimExpr& x);
PrimExpr atanh(Builder& builder, const PrimExpr& x);
/// The remainder is exact.
PrimExpr fmod(Builder& builder, const PrimExpr& a, const PrimExpr& b);

}  // namespace planish::loop
