// The primitives that can be computed before a run, by name. A stored recipe names them, so their names, their
// attributes and what they compute are part of its format.
#pragma once

#include "ir/graph/op.h"

namespace planish::ops {

/// Null if there is none of that name.
const graph::OpDef* find_primitive(std::string_view name);

}  // namespace planish::ops
