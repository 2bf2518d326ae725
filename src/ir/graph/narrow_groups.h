#pragma once

#include "ir/graph/graph.h"

namespace planish::ops {

/// True for a grouped convolution that is best computed as several depthwise ones. Its weights are f32 and known before
/// the run, and its window is 3 to 7 wide. Each group has as many filters as channels: a power of two from 2 to `most`.
bool has_narrow_groups(const graph::Node& conv, std::int64_t most = 8);

}  // namespace planish::ops
