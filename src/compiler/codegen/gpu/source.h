#pragma once

#include "compiler/codegen/gpu/outline.h"
#include "target/target.h"

namespace planish::codegen {

/// The kernels in the GPU's own language. Throws UserError for one that it cannot run. A kernel that would repeat an
/// earlier one's code takes that one's name.
std::string print_source(std::vector<DeviceKernel>& kernels, const Gpu& gpu);

}  // namespace planish::codegen
