#pragma once

#include "support/gpu_cases.h"

namespace planish::test {

/// Cases for each of a GPU's attention kernels, for the writes of a KV cache, and for row kernels.
std::vector<GpuCase> attention_kernel_cases();

}  // namespace planish::test
