#pragma once

#include "loop/builder.h"

namespace planish::loop {

/// e to the `x`. For f32 it stays in vector registers, and keeps NaN, infinity and subnormal results.
Expr exp(Builder& builder, const Expr& x);

/// For f32 these too stay in vector registers, and are within 4 ulps.
Expr log(Builder& builder, const Expr& x);
Expr tanh(Builder& builder, const Expr& x);
Expr erf(Builder& builder, const Expr& x);
Expr sin(Builder& builder, const Expr& x);
Expr cos(Builder& builder, const Expr& x);

}  // namespace planish::loop
