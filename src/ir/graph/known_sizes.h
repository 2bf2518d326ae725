// Exporters compute shapes with tensors. This turns that arithmetic back into symbolic sizes.
#pragma once

#include <optional>

#include "ir/graph/graph.h"

namespace planish::graph {

/// Each element of a small tensor of whole numbers, where it is constant or follows from sizes. Nothing for a tensor
/// of another kind. Following sizes through i32 or floats may add requirements to the graph, as `assume_exact` does.
std::optional<std::vector<std::optional<Dim>>> partly_known_sizes(Value value);

/// The same, if every element is known.
std::optional<Shape> known_sizes(Value value);

/// Returns whether `size` can be taken to survive in `dtype`, which is i32 or a float, without wrapping or rounding. If
/// only very large sizes would not, that becomes a requirement of `graph`.
bool assume_exact(Graph& graph, const Dim& size, ElementType dtype);

}  // namespace planish::graph
