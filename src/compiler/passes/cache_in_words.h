#pragma once

#include "ir/graph/graph.h"

namespace planish::passes {

/// Stores each paged KV cache as words, with a scale for each position of each head in a state of its own. A cache
/// that anything but its write and its attention reads stays as it is.
graph::GraphPtr cache_in_words(const graph::Graph& graph);

}  // namespace planish::passes
