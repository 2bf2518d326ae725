// The primitives that can be computed before a run, by name. A stored recipe names them, so their names, their
// attributes and what they compute are part of its format.
#pragma once

#include "ir/graph/op.h"

namespace planish::ops {

/// Null if there is none of that name.
const graph::OpDef* find_primitive(std::string_view name);

// Each file of ops/ lists the primitives that it does not export.
graph::Primitives bits_primitives();
graph::Primitives bounded_primitives();
graph::Primitives elementwise_primitives();
graph::Primitives indexing_primitives();
graph::Primitives math_primitives();
graph::Primitives ordered_primitives();
graph::Primitives pad_primitives();
graph::Primitives reduce_primitives();
graph::Primitives view_primitives();

}  // namespace planish::ops
