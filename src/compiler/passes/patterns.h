#pragma once

#include "compiler/passes/fusion.h"

namespace planish::passes {

/// The nodes that spread a few integers over the large constant `value`, as those of an identity matrix or a causal
/// mask do. Computing them is faster than copying the constant. The group is empty for any other value.
Group group_of_pattern(graph::Value value);

}  // namespace planish::passes
