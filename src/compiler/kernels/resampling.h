#pragma once

#include "compiler/kernels/kernel.h"

namespace planish::kernels {

/// Returns whether the anchor is a `resample` whose neighbours in a row read different places, as in an image with its
/// channels first or with few channels. The generic generator would gather each lane.
bool resamples_within_rows(const Kernel& kernel);
std::string generate_resampling(Kernel& kernel);

/// Returns whether the anchor is a `resample` with weights on an image's height and width, with many channels last.
bool blends_whole_pixels(const Kernel& kernel);
std::string generate_pixel_blending(Kernel& kernel);

}  // namespace planish::kernels
