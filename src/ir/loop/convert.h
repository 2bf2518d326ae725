#pragma once

#include "ir/loop/builder.h"

namespace planish::loop {

/// As `cast`, and also to and from f16 and bf16, rounding to the nearest even.
/// The code needs no instruction for either type.
PrimExpr convert(Builder& builder, const PrimExpr& value, ElementType to);

}  // namespace planish::loop
