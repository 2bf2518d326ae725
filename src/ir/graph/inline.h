#pragma once

#include "ir/graph/graph.h"

namespace planish::graph {

/// Adds the nodes of `callee` to `graph`, with `arguments` for its inputs, and returns its outputs.
/// The arguments' sizes are constant. Throws UserError if they do not fit.
std::vector<Value> inline_graph(Graph& graph, const Graph& callee, const std::vector<Value>& arguments);

}  // namespace planish::graph
