// Writes the JSON that run/description.h reads.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "compiler/driver/options.h"
#include "compiler/driver/parameters.h"

namespace planish::compiler {

/// `source` is null for a library without a recipe.
std::string describe_library(const EntryGraphs* source, const EntryBodies& bodies, const Parameters& parameters,
                             const Options& options);

/// A list of objects with "name", "type", "dtype" and "shape". A free size is a string.
nlohmann::ordered_json describe_tensors(const std::vector<graph::NamedValue>& tensors);

nlohmann::ordered_json describe_options(const Options& options);
/// The options that decide which layers are calibrated. Throws UserError for a library that `pack` cannot serve.
Options options_of(const nlohmann::ordered_json& description);

}  // namespace planish::compiler
