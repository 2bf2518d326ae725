// The feed-forward networks of transformers.
#pragma once

#include <functional>

#include "ir/graph/graph.h"

namespace planish::layers {

/// An activation, or a projection with whatever weights, bias and label its importer gives it.
using UnaryLayer = std::function<graph::Value(graph::Value)>;

/// down(up(x) * activation(gate(x))): SwiGLU with SiLU, and GeGLU with GELU.
graph::Value gated_mlp(graph::Value x, const UnaryLayer& gate, const UnaryLayer& up, const UnaryLayer& down,
                       const UnaryLayer& activation);

}  // namespace planish::layers
