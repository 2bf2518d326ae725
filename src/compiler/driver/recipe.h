// A library's recipe says how each of its packed weights is computed from the model's own tensors. `pack` only
// interprets it, so the passes and the kernels are free to change between releases. docs/compatibility.md has the
// format.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "compiler/driver/entries.h"

namespace planish::compiler {

/// What tells a tensor of the model from all others, also after the passes. Null for a node that holds none.
const void* tensor_identity(const graph::Node& node);

/// The recipe in a library's description. Throws UserError if it has none.
const nlohmann::ordered_json& recipe_of(const nlohmann::ordered_json& description);

/// The recipe's "code", which ties a parameter file to the kernels that read it.
std::string fingerprint_of_code(const EntryGraphs& optimized);

/// The recipe for `weights`, which the passes and the kernels derived from the tensors of `source`.
nlohmann::ordered_json write_recipe(const EntryGraphs& source, const std::vector<graph::Value>& weights);

/// Adds the recipe's nodes to `graph`, on the tensors of `source`, and returns the weights. Throws UserError unless
/// `source` differs from the model that the recipe was written for only in its tensors' values.
/// `ranges` are what `calibrate` measured, if the library is in int8.
std::vector<graph::Value> read_recipe(const nlohmann::ordered_json& recipe, const EntryGraphs& source,
                                      const std::vector<HostTensor>& ranges, graph::Graph& graph);

}  // namespace planish::compiler
