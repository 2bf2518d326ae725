#pragma once

#include "ir/graph/state.h"

namespace planish::passes {

/// Stores each paged KV cache as words, with a scale for each position of each head in a state of its own. A cache
/// that anything but its write and its attention reads stays as it is.
graph::GraphPtr cache_in_words(const graph::Graph& graph);

/// The state of a session of the rewritten graph, with the caches as the floats that `source` declares.
graph::SessionState with_float_caches(const graph::Graph& source, graph::SessionState state);

}  // namespace planish::passes
