#include "import/model.h"

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "import/models/importers.h"
#include "import/models/source.h"
#include "import/onnx/import.h"
#include "import/timm.h"
#include "import/zoo/zoo.h"
#include "io/tensors/formats.h"

namespace planish::importer {
namespace {

constexpr std::string_view kZooPrefix = "zoo:";

bool may_be_a_picture(const graph::NamedValue& input) {
  const graph::Value value = input.value;
  return is_float(value.dtype()) && value.rank() == 4 && (value.dim(1) == 3 || !value.dim(1).is_constant());
}

Model load_onnx(const NamedFile& file, const LoadOptions& options) {
  if (!options.weights.empty()) throw UserError("--weights is for zoo models; an ONNX file has its own");
  Model model{onnx::import_model(io::read_onnx_model(file.path), {options.shapes}).graph};
  if (std::ranges::any_of(model.graph->inputs(), may_be_a_picture))
    model.pictures = read_picture_settings(file.repository, file.folders);
  return model;
}

Model load_language_model(const std::string& name, const LoadOptions& options) {
  if (!options.weights.empty() || !options.shapes.empty())
    throw UserError("--weights and --shape do not apply to a language model; --context sets its length");
  const models::Source source(name);
  return {.graph = source.graph(options.context), .attachment = source.attachment(options.context)};
}

std::optional<NamedFile> find_onnx(const Repository& repository) {
  for (const std::string file : {"model.onnx", "onnx/model.onnx"}) {
    if (const std::optional<std::string> path = repository(file))
      return NamedFile{*path, repository, folders_around(file)};
  }
  return std::nullopt;
}

Model load_zoo(const std::string& name, const std::string& weights, const InputShapes& shapes,
               const zoo::Arguments& arguments = {}) {
  if (weights.empty()) return {zoo::build(name, nullptr, shapes), {}, true};
  const io::TensorFile file = io::open_tensors(weights);
  return {zoo::build(name, &file, shapes, arguments)};
}

/// A repository that timm wrote, for an architecture that the zoo has.
std::optional<Model> load_timm(const Repository& repository, const LoadOptions& options) {
  JsonSettings config = JsonSettings::read(repository("config.json"));
  const std::string architecture = config.string("architecture");
  if (std::ranges::count(zoo::names(), architecture) == 0) return std::nullopt;
  const std::optional<std::string> weights =
      options.weights.empty() ? repository("model.safetensors") : options.weights;
  if (!weights) return std::nullopt;
  zoo::Arguments arguments = read_timm_arguments(config);
  // Other weights may have been trained for other classes.
  if (!options.weights.empty() && arguments.classes != 0) arguments.classes.reset();
  Model model = load_zoo(architecture, *weights, options.shapes, arguments);
  model.pictures = read_picture_settings(repository, {""});
  return model;
}

bool holds_language_model(const Repository& repository, const LoadOptions& options) {
  if (options.context != 0) return true;
  const std::optional<std::string> config = repository("config.json");
  return config && models::describes_known_model(*config) && !find_onnx(repository);
}

Model load_repository(const std::string& source, const LoadOptions& options) {
  const Repository repository = open_repository(source);
  if (holds_language_model(repository, options)) return load_language_model(source, options);
  if (std::optional<Model> model = load_timm(repository, options)) return std::move(*model);
  if (const std::optional<NamedFile> file = find_onnx(repository)) return load_onnx(*file, options);
  throw UserError(
      "{}: found neither model.onnx nor a timm model with model.safetensors that is one of {}, nor a language model of "
      "a known architecture ({}); name an ONNX file in it",
      source, join(zoo::names()), models::known_model_types());
}

}  // namespace

std::string Model::annotations() const {
  nlohmann::json object{{"seeded_weights", has_seeded_weights}, {"image", io::recipe_as_json(pictures.recipe)}};
  if (!pictures.labels.empty()) object["labels"] = pictures.labels;
  if (!pictures.refusal.empty()) object["image_refusal"] = pictures.refusal;
  return object.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::optional<std::string> single_file(const std::string& source) {
  const std::optional<NamedFile> file = source.starts_with(kZooPrefix) ? std::nullopt : open_named_file(source);
  return file ? std::optional(file->path) : std::nullopt;
}

bool is_language_repository(const std::string& source, const LoadOptions& options) {
  return !source.starts_with(kZooPrefix) && holds_language_model(open_repository(source), options);
}

Model load_model(const std::string& source, const LoadOptions& options) {
  if (source.starts_with(kZooPrefix)) {
    if (options.context != 0) throw UserError("--context is for language models, which {} is not", source);
    return load_zoo(source.substr(kZooPrefix.size()), options.weights, options.shapes);
  }
  const std::optional<NamedFile> file = open_named_file(source);
  if (!file) return load_repository(source, options);
  return options.context != 0 || models::is_model_file(file->path) ? load_language_model(file->path, options)
                                                                   : load_onnx(*file, options);
}

}  // namespace planish::importer
