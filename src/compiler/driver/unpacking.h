// Undoing a weight's packing, so that a parameter file can give the weight in the model's own shape.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "ir/graph/graph.h"

namespace planish::compiler {

/// The strided copies that recover every element of `weight` from `packed`, as a parameter file's directory holds them.
/// Null if the nodes between the two do more than move elements, widen half floats and balance them for pairing.
nlohmann::ordered_json describe_unpacking(graph::Value packed, graph::Value weight);

}  // namespace planish::compiler
