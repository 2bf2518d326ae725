#pragma once

#include "ir/graph/graph.h"

namespace planish::ops {

/// True for a convolution of f32 with weights whose groups have 2, 4 or so on up to `most` channels, both in and out,
/// and whose window has a width that repays treating it as several depthwise ones.
bool has_narrow_groups(const graph::Node& conv, std::int64_t most = 8);

}  // namespace planish::ops
