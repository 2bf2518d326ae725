#pragma once

#include "graph/graph.h"

namespace planish::compiler {

/// The text of OUT.h: the whole C interface, and this model's entry.
std::string make_header(const graph::Graph& graph, const std::string& name);

}  // namespace planish::compiler
