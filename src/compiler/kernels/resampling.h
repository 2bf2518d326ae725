#pragma once

#include "compiler/kernels/kernel.h"

namespace planish::kernels {

/// Returns whether the anchor is a `resample` whose neighbours in a row read different places, as in an image with its
/// channels first or with few channels. The generic generator would gather each lane.
bool resamples_within_rows(const Kernel& kernel);
std::string generate_resampling(Kernel& kernel);

}  // namespace planish::kernels
