// Copies that reorder the elements within each row in a fixed way, as a channel shuffle does. Each vector of the result
// is shuffled together from a few contiguous loads, which is many times faster than a gather.
#pragma once

#include "compiler/kernels/kernel.h"

namespace planish::kernels {

bool is_row_shuffle(Kernel& kernel);
std::string generate_row_shuffle(Kernel& kernel);

}  // namespace planish::kernels
