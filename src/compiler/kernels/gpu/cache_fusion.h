#pragma once

#include "compiler/passes/fusion.h"

namespace planish::kernels::gpu {

/// Merges the small kernels around a paged KV cache, since on a GPU each costs a launch. The arithmetic that makes the
/// queries or the written rows, such as RoPE, joins its reader. Neighbouring writes to the same places become one
/// group, whose last write is its anchor.
std::vector<passes::Group> fuse_around_caches(const graph::Graph& graph, std::vector<passes::Group> groups);

}  // namespace planish::kernels::gpu
