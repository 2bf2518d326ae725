#pragma once

#include "ir/graph/graph.h"

namespace planish::passes {

/// Marks a matmul or a convolution that kernels must not pair.
constexpr graph::AttributeKey<bool> kStaysPlainAttr{"plain"};

/// Marks each product whose result reaches a decision through steps that can be exact. A decision is a cast to an
/// integer, a rounding, a comparison or a sort, where a result that is off in its last bit can be off by a whole step.
graph::GraphPtr keep_products_plain(const graph::Graph& graph);

}  // namespace planish::passes
