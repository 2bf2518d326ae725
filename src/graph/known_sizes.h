// Exporters compute shapes with tensors. This turns that arithmetic back into symbolic sizes.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace planish::graph {

/// Each element of a small tensor of whole numbers, where it is constant or follows from sizes. Nothing for a tensor
/// of another kind.
std::optional<std::vector<std::optional<Dim>>> partly_known_sizes(Value value);

/// The same, if every element is known.
std::optional<Shape> known_sizes(Value value);

}  // namespace planish::graph
