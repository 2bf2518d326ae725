// Recognises the compositions whose results lie from 0 to 1.
#pragma once

#include "ir/graph/graph.h"

namespace planish::ops {

/// The `x` of which `y` is `sigmoid(x)` in f32, or no value. `accepts` must hold for each step between them.
graph::Value operand_of_sigmoid(graph::Value y, const std::function<bool(graph::Value step)>& accepts);

/// True if `y` is a sigmoid or a hard sigmoid in f32.
bool is_gate(graph::Value y);

}  // namespace planish::ops
