#pragma once

#include "ir/loop/builder.h"

namespace planish::loop {

/// As `cast`, and also to and from f16 and bf16, rounding to the nearest even. It needs only integer instructions.
Expr convert(Builder& builder, const Expr& value, DType to);

}  // namespace planish::loop
