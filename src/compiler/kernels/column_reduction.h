// A reduction that keeps the last axis, over more memory than the cache holds.
#pragma once

#include "compiler/kernels/kernel.h"

namespace planish::kernels {

bool is_large_column_reduction(const Kernel& kernel);
/// Reads the input row by row, as the prefetcher expects, and keeps a strip of totals in L1. Each total takes its terms
/// in the order in which the generic loops would.
std::string generate_column_reduction(Kernel& kernel);

}  // namespace planish::kernels
