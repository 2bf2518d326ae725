// Copying a graph node by node, which is how passes and inlining build a new one.
#pragma once

#include "ir/graph/graph.h"

namespace planish::graph {

/// Adds what stands for the node `old` to `target`, and returns its results. `draft` is a copy of `old` that reads the
/// operands in `target`, and is not added yet.
using NodeCopier = std::function<std::vector<Value>(Graph& target, const Node& old, Node draft)>;

/// Copies the live nodes of `source` into `target`, in order and with their labels. `arguments` stand for its inputs.
/// Returns the values that stand for its outputs. Without a `copier`, each node is copied as it is.
std::vector<Value> copy_nodes(Graph& target, const Graph& source, const std::vector<Value>& arguments,
                              const NodeCopier& copier = {});

/// The same into a new graph, with the inputs, the names of the outputs and the requirements of `source`.
GraphPtr copy_graph(const Graph& source, const NodeCopier& copier);

}  // namespace planish::graph
