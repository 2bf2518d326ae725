// Reductions over more memory than the cache holds. One core reads memory fastest in several sequential streams.
#pragma once

#include "compiler/kernels/kernel.h"

namespace planish::kernels {

bool is_large_reduction(const Kernel& kernel);
std::string generate_large_reduction(Kernel& kernel);

}  // namespace planish::kernels
