// Tables that kernels look numbers up in.
#pragma once

#include <span>

#include "compiler/kernels/kernel.h"

namespace planish::kernels {

/// A pointer to `entries` of `dtype`. A graph stores equal tables once, which it does not for long constants.
loop::PrimExpr locate_table(Kernel& kernel, ElementType dtype, std::span<const std::byte> entries);

}  // namespace planish::kernels
