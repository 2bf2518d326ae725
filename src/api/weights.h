// Weights by name, for modules and for `pack`.
#pragma once

#include "api/compilation.h"
#include "run/module/held_weights.h"

namespace planish::detail {

/// Copies the arrays, since the caller may change them afterwards.
io::TensorFile tensor_file_of(const WeightMap& weights);

/// What a Model was compiled from, with the weights that `held` has. Throws UserError, naming `action`, if those were
/// given already packed, since they then cannot be put back into a graph.
const Compilation& current_compilation(const HeldWeights& held, std::string_view action);

/// `module` if it still has the weights `held`, and otherwise another module with the same code and those weights.
Module with_held_weights(const Module& module, const HeldWeights& held);

/// Writes the parameter file `params` for a library or its graph JSON. The library supplies what `weights` lacks, if it
/// holds weights.
void pack_tensors(const io::TensorFile& weights, const std::filesystem::path& library,
                  const std::filesystem::path& params);

}  // namespace planish::detail
