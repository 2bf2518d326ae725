// A launch costs microseconds, which is more than the work of the index arithmetic and the checks around a model.
#pragma once

#include "compiler/passes/fusion.h"

namespace planish::kernels::gpu {

/// Removes the kernels that only do a little arithmetic on iotas, sizes and integer inputs: each reader computes their
/// elements itself, so such a node may be in several groups. The arithmetic on the one result of an integer reduction
/// joins that reduction.
std::vector<passes::Group> merge_small_groups(const graph::Graph& graph, std::vector<passes::Group> groups);

}  // namespace planish::kernels::gpu
