// Inputs to calibrate on, and to measure errors on.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "io/media/image.h"
#include "ir/graph/graph.h"

namespace planish::compiler {

/// The inputs of one run.
using Sample = std::vector<NamedTensor>;

/// `tensors` hold one run's inputs, or several runs': along an extra first axis, or along a first axis that the model
/// fixes. Throws UserError if they do not fit.
std::vector<Sample> split_into_samples(const graph::Graph& graph, std::vector<NamedTensor> tensors);

/// From a tensor file, a picture, or a folder of either. `annotations` are the model's.
std::vector<Sample> read_samples(const graph::Graph& graph, const std::string& path, const std::string& annotations);

/// At the typical sizes: floats from -1 to 1, and integers of 0 and 1, which every mask and table takes.
Sample generated_sample(const graph::Graph& graph);

/// Stand-ins for typical inputs, to check an error budget on. They are closer to real ones than `generated_sample`: ids
/// come from the whole of their table, and floats are noise in one sample, and have flat stretches in the others.
std::vector<Sample> generated_samples(const graph::Graph& graph);

/// Reads a picture as the model's `annotations` say, for the input of this name and type, whose free sizes are symbols.
HostTensor read_picture(const std::string& path, const nlohmann::ordered_json& annotations, const std::string& input,
                        const graph::TensorType& type);

}  // namespace planish::compiler
