// From lazy arrays to compiled models, and back.
#pragma once

#include <functional>

#include "planish/array.h"
#include "planish/model.h"

#pragma GCC visibility push(default)
namespace planish {

using ArrayList = std::vector<std::pair<std::string, array>>;
/// Takes the inputs in order, and gives named outputs.
using ArrayFunction = std::function<ArrayList(const std::vector<array>&)>;

/// Calls `function` once, on stand-ins with the names, types and shapes of `inputs`, and compiles what it does.
/// Other arrays that it uses become the model's weights.
Model compile(const ArrayFunction& function, const ArrayList& inputs, const CompileOptions& options = {});

/// Writes the function's weights to the parameter file `params`, for a library that was compiled from the same
/// operations. Of the options, only `calibrate` and `min_cosine` count.
void pack(const ArrayFunction& function, const ArrayList& inputs, const std::filesystem::path& library,
          const std::filesystem::path& params, const CompileOptions& options = {});

/// Evaluates lazy arrays, such as `load_file` gives, for `load_params`, `pack` or `weight_values`.
WeightMap to_weights(const std::map<std::string, array>& arrays);

/// Applies a model or a built kernel as a lazy operation. Inside a function that is being compiled, it is inlined.
std::vector<array> call(const Model& model, const std::vector<array>& inputs);

}  // namespace planish
#pragma GCC visibility pop
