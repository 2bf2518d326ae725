#pragma once

#include "ir/graph/graph.h"

namespace planish::passes {

/// Given a node of the old graph and its operands in the new one, returns its replacement, or no value to keep it.
using Rule = std::function<graph::Value(const graph::Node& old, const std::vector<graph::Value>& inputs)>;

/// Rebuilds the live part of `graph` in order, applying `rule` to each node that has operands and one result.
graph::GraphPtr rewrite(const graph::Graph& graph, const Rule& rule);

/// Rebuilds `graph` with what `pass` makes of each region.
graph::GraphPtr rewrite_regions(const graph::Graph& graph,
                                const std::function<graph::GraphPtr(const graph::Graph&)>& pass);

/// Adds a copy of `old` with other operands to their graph.
graph::Value with_inputs(const graph::Node& old, std::vector<graph::Value> inputs);
/// Applies copies of `views` to `value`, in order.
graph::Value viewed(graph::Value value, const std::vector<const graph::Node*>& views);

}  // namespace planish::passes
