#pragma once

#include "ir/graph/graph.h"

namespace planish::passes {

/// Set on a convolution or an attention of f32 whose kernel may round its operands to 16 bits.
constexpr graph::AttributeKey<bool> kMayRoundAttr{"rounds"};

/// Marks the nodes that `gain`. Under a low precision, Winograd's products and attention's are rounded inside their
/// kernels, since their operands are no values of the graph.
graph::GraphPtr allow_rounding(const graph::Graph& graph, const std::function<bool(const graph::Node&)>& gain);

}  // namespace planish::passes
