#include "frontend/model.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "formats/formats.h"
#include "formats/hub.h"
#include "formats/hub_parts.h"
#include "frontend/llm/importers.h"
#include "frontend/llm/source.h"
#include "frontend/onnx/import.h"
#include "frontend/zoo/zoo.h"

namespace planish::frontend {
namespace {

constexpr std::string_view kZooPrefix = "zoo:";

Model load_onnx(const std::string& path, const LoadOptions& options) {
  if (!options.weights.empty()) throw UserError("--weights is for zoo models; an ONNX file has its own");
  return {onnx::import_model(formats::read_onnx_model(path), {options.shapes}).graph};
}

Model load_language_model(const std::string& name, const LoadOptions& options) {
  if (!options.weights.empty() || !options.shapes.empty())
    throw UserError("--weights and --shape do not apply to a language model; --context sets its length");
  const llm::Source source(name);
  return {.graph = source.graph(options.context), .attachment = source.attachment(options.context)};
}

std::optional<std::string> find_onnx(const Repository& repository) {
  const std::optional<std::string> path = repository("model.onnx");
  return path ? path : repository("onnx/model.onnx");
}

Model load_zoo(const std::string& name, const std::string& weights, const InputShapes& shapes) {
  if (weights.empty()) return {zoo::build(name, nullptr, shapes), {}, true};
  const formats::TensorFile file = formats::open_tensors(weights);
  return {zoo::build(name, &file, shapes)};
}

/// A repository that timm wrote, for an architecture that the zoo has.
std::optional<Model> load_timm(const std::string& config_path, const Repository& repository, LoadOptions options) {
  const nlohmann::json config = llm::read_json(config_path);
  try {
    const std::string architecture = config.value("architecture", "");
    if (std::ranges::count(zoo::names(), architecture) == 0) return std::nullopt;
    const nlohmann::json trained = config.value("pretrained_cfg", nlohmann::json::object());
    if (trained.contains("input_size")) {
      const auto size = [&](int axis) { return llm::whole_number(trained["input_size"].at(axis)); };
      options.shapes.emplace(zoo::kInputName, Shape{1, size(0), size(1), size(2)});
    }
    const std::optional<std::string> weights =
        options.weights.empty() ? repository("model.safetensors") : options.weights;
    if (!weights) return std::nullopt;
    Model model = load_zoo(architecture, *weights, options.shapes);
    formats::ImageRecipe& recipe = model.image_recipe;
    recipe.crop_fraction = trained.value("crop_pct", recipe.crop_fraction);
    if (trained.value("interpolation", "") == "bicubic") recipe.interpolation = formats::Interpolation::bicubic;
    recipe.mean = trained.value("mean", recipe.mean);
    recipe.std = trained.value("std", recipe.std);
    return model;
  } catch (const nlohmann::json::exception& error) {
    throw UserError("{}: not a valid model configuration: {}", config_path, error.what());
  }
}

Model load_repository(const std::string& source, const LoadOptions& options) {
  if (is_language_repository(source, options)) return load_language_model(source, options);
  const Repository repository = open_repository(source);
  if (const std::optional<std::string> config = repository("config.json")) {
    if (std::optional<Model> model = load_timm(*config, repository, options)) return std::move(*model);
  }
  if (const std::optional<std::string> path = find_onnx(repository)) return load_onnx(*path, options);
  throw UserError(
      "{}: found neither model.onnx nor a timm model with model.safetensors that is one of {}, nor a language model of "
      "a known architecture ({}); name an ONNX file in it",
      source, join(zoo::names()), llm::known_model_types());
}

}  // namespace

std::string Model::annotations() const {
  const bool is_bicubic = image_recipe.interpolation == formats::Interpolation::bicubic;
  return nlohmann::json{{"seeded_weights", has_seeded_weights},
                        {"image",
                         {{"crop_fraction", image_recipe.crop_fraction},
                          {"interpolation", is_bicubic ? "bicubic" : "bilinear"},
                          {"mean", image_recipe.mean},
                          {"std", image_recipe.std}}}}
      .dump();
}

std::optional<std::string> single_file(const std::string& source) {
  if (source.starts_with(kHubPrefix)) {
    const auto [repository, file] = split_hub_name(source);
    if (file.empty()) return std::nullopt;
    std::string path = formats::fetch_from_hub(repository, file);
    formats::fetch_parts_from_hub(repository, file, path);
    return path;
  }
  std::error_code not_a_folder;
  if (source.starts_with(kZooPrefix) || std::filesystem::is_directory(source, not_a_folder)) return std::nullopt;
  return source;
}

bool is_language_repository(const std::string& source, const LoadOptions& options) {
  if (source.starts_with(kZooPrefix)) return false;
  if (options.context != 0) return true;
  const Repository repository = open_repository(source);
  const std::optional<std::string> config = repository("config.json");
  return config && llm::describes_known_model(*config) && !find_onnx(repository);
}

Model load_model(const std::string& source, const LoadOptions& options) {
  if (const std::optional<std::string> path = single_file(source))
    return options.context != 0 || llm::is_model_file(*path) ? load_language_model(*path, options)
                                                             : load_onnx(*path, options);
  if (source.starts_with(kZooPrefix))
    return load_zoo(source.substr(kZooPrefix.size()), options.weights, options.shapes);
  return load_repository(source, options);
}

}  // namespace planish::frontend
