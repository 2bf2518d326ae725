// A matmul whose right operand is too large to multiply where it lies, and is not weights that could be packed ahead.
#pragma once

#include "compiler/kernels/kernel.h"

namespace planish::kernels {

bool gains_from_repacking(const Kernel& kernel);
/// Packs a block of the right operand at a time, so that it stays in L2 while the left operand's rows stream past it.
std::string generate_repacking_matmul(Kernel& kernel);

}  // namespace planish::kernels
