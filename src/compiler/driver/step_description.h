#pragma once

#include <nlohmann/json_fwd.hpp>

#include "compiler/driver/entries.h"

namespace planish::compiler {

/// The "steps" of the graph JSON. `source`, unless null, is the body's graph before the passes. `operator_types` is a
/// JSON object that gives the operator of each of the model's own nodes by its name, as far as the importer knew them.
nlohmann::ordered_json describe_steps(const EntryBody& body, const graph::Graph* source,
                                      const nlohmann::json& operator_types);

}  // namespace planish::compiler
