#include "compiler/driver/samples.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/convert.h"
#include "base/file.h"
#include "base/random.h"
#include "base/text.h"
#include "base/usage.h"
#include "io/tensors/formats.h"
#include "ir/graph/interpreter.h"

namespace planish::compiler {
namespace {

HostTensor tensor_for(const graph::NamedValue& input, const std::vector<NamedTensor>& tensors) {
  const auto found = std::ranges::find(tensors, input.name, &NamedTensor::name);
  if (found == tensors.end()) {
    throw UserError("input '{}' is missing; it should be {}, and there is only {}", input.name,
                    input.value.type().str(), tensors.empty() ? "nothing" : join(tensors, ", ", &NamedTensor::name));
  }
  // NumPy makes f64 and i64 unless it is told otherwise.
  const ElementType given = found->tensor.dtype();
  const ElementType wanted = input.value.dtype();
  const bool is_alike = (is_float(given) && is_float(wanted)) || (is_integer(given) && is_integer(wanted));
  return is_alike ? convert(found->tensor, wanted) : found->tensor;
}

/// With an axis of runs first.
HostTensor as_runs(const HostTensor& tensor, graph::Value input) {
  Extents shape = tensor.shape();
  if (tensor.rank() == input.rank() + 1) return tensor;
  const bool is_stacked = tensor.rank() == input.rank() && input.rank() > 0 && input.dim(0).is_constant() &&
                          input.dim(0) != 0 && shape[0] % input.dim(0).constant() == 0;
  const std::int64_t runs = is_stacked ? std::exchange(shape[0], input.dim(0).constant()) / input.dim(0).constant() : 1;
  shape.insert(shape.begin(), runs);
  return tensor.reshaped(shape);
}

std::vector<NamedTensor> read_tensors(const graph::Graph& graph, const std::string& path,
                                      const std::string& annotations) {
  if (!io::is_image(map_file(path).bytes())) return io::load_tensors(path);
  const std::vector<graph::NamedValue>& inputs = graph.inputs();
  if (inputs.size() != 1)
    throw UserError("{} is a picture, which suits only a model whose one input is f32[1,3,H,W]", path);
  const auto& [name, value] = inputs[0];
  return {{name, read_picture(path, nlohmann::ordered_json::parse(annotations), name, value.type())}};
}

}  // namespace

std::vector<Sample> split_into_samples(const graph::Graph& graph, std::vector<NamedTensor> tensors) {
  // An array that was saved without a name can only be meant for the only input.
  if (tensors.size() == 1 && tensors[0].name == "arr_0" && graph.inputs().size() == 1)
    tensors[0].name = graph.inputs()[0].name;
  std::vector<Sample> samples;
  for (const graph::NamedValue& input : graph.inputs()) {
    const HostTensor runs = as_runs(tensor_for(input, tensors), input.value);
    const std::int64_t count = runs.shape()[0];
    if (count == 0) throw UserError("input '{}' has no samples", input.name);
    if (!samples.empty() && count != std::ssize(samples)) {
      throw UserError("input '{}' has {} samples, but '{}' has {}", input.name, count, graph.inputs()[0].name,
                      samples.size());
    }
    samples.resize(count);
    const std::size_t bytes = runs.buffer().size() / count;
    for (std::int64_t i = 0; i < count; ++i) {
      samples[i].push_back(
          {input.name,
           {runs.dtype(), {runs.shape().begin() + 1, runs.shape().end()}, runs.buffer().slice(i * bytes, bytes)}});
    }
  }
  std::vector<HostTensor> first;
  for (const NamedTensor& input : samples.empty() ? Sample() : samples[0]) first.push_back(input.tensor);
  bind_sizes(graph, first);
  return samples;
}

std::vector<Sample> read_samples(const graph::Graph& graph, const std::string& path, const std::string& annotations) {
  namespace fs = std::filesystem;
  std::set<std::string> files;
  std::error_code is_no_folder;
  for (const fs::directory_entry& entry : fs::directory_iterator(path, is_no_folder)) {
    if (entry.is_regular_file() && !entry.path().filename().string().starts_with('.')) files.insert(entry.path());
  }
  if (is_no_folder) files.insert(path);
  if (files.empty()) throw UserError("{}: the folder is empty; expected tensor files or pictures", path);
  std::vector<Sample> samples;
  for (const std::string& file : files) {
    std::vector<NamedTensor> tensors = read_tensors(graph, file, annotations);
    try {
      std::ranges::move(split_into_samples(graph, std::move(tensors)), std::back_inserter(samples));
    } catch (const UserError& error) {
      throw UserError("{}: {}", file, error.what());
    }
  }
  return samples;
}

Sample generated_sample(const graph::Graph& graph) {
  Random random(0);
  Sample sample;
  for (const auto& [name, value] : graph.inputs()) {
    HostTensor tensor(ElementType::f32, evaluate(value.shape(), graph.typical_sizes()));
    for (float& element : tensor.mutable_values<float>())
      element = is_float(value.dtype()) ? random.uniform(-1, 1) : static_cast<float>(random.below(2));
    sample.push_back({name, convert(tensor, value.dtype())});
  }
  return sample;
}

HostTensor read_picture(const std::string& path, const nlohmann::ordered_json& annotations, const std::string& input,
                        const graph::TensorType& type) {
  const Shape& shape = type.shape;
  const auto allows = [](const Dim& size, std::int64_t extent) { return !size.is_constant() || size == extent; };
  if (!is_float(type.dtype) || shape.size() != 4 || !allows(shape[0], 1) || !allows(shape[1], 3))
    throw UserError("{} is a picture, which gives f32[1,3,H,W], but input '{}' is {}", path, input, type.str());
  if (annotations.contains("image_refusal")) {
    throw UserError("cannot prepare {} as the model says: {}. A tensor file that you prepare yourself would work", path,
                    annotations["image_refusal"].get<std::string>());
  }
  const auto fixed = [&](int axis) { return shape[axis].is_constant() ? shape[axis].constant() : 0; };
  const io::ImageRecipe recipe = io::recipe_from_json(annotations.value("image", nlohmann::json::object()));
  const HostTensor planes = io::load_image(path, fixed(2), fixed(3), recipe);
  const Extents extents{1, 3, planes.shape()[1], planes.shape()[2]};
  if (!std::ranges::equal(shape, extents, allows)) {
    throw UserError(
        "the model's image processor makes {} of {}, but input '{}' is {}; compile it with {}, or give a tensor file",
        describe(type.dtype, extents), path, input, type.str(), example_shape_option(input));
  }
  return convert(planes.reshaped(extents), type.dtype);
}

}  // namespace planish::compiler
