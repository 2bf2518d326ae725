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

/// The hash that ties a parameter file to a recipe. It survives a tool that reformats the JSON or reorders its keys.
std::uint64_t layout_of(const nlohmann::ordered_json& recipe);

/// The recipe's "model": a hash of the graphs without their tensors' values.
std::string fingerprint_of_model(const EntryGraphs& source);
/// The model's weights and its constants of more than eight elements, in the order that numbers them in a recipe.
std::vector<const graph::Node*> model_tensors(const EntryGraphs& source);

/// The description's "recipe_constants": the values of the recipe's smaller constants, which have no names by which a
/// user could give them.
nlohmann::ordered_json write_recipe_constants(const EntryGraphs& source, const nlohmann::ordered_json& recipe);
std::map<std::size_t, HostTensor> read_recipe_constants(const nlohmann::ordered_json& description);

/// Adds the recipe's nodes to `graph`, and returns the weights. `add_leaf` adds each tensor and each calibrated range.
std::vector<graph::Value> read_recipe(const nlohmann::ordered_json& recipe, graph::Graph& graph,
                                      const std::function<graph::Value(const nlohmann::ordered_json&)>& add_leaf);

}  // namespace planish::compiler
