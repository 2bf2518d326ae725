#pragma once

#include "ir/graph/graph.h"

namespace planish::compiler {

/// The text of OUT.h: the whole C interface, and this model's entry.
std::string make_header(const graph::Graph& graph, const std::string& name);

/// Whether a file that begins with `start` came from `make_header`, of any release.
bool is_our_header(std::string_view start);

}  // namespace planish::compiler
