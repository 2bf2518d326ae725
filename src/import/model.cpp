#include "import/model.h"

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "base/usage.h"
#include "import/models/importers.h"
#include "import/models/source.h"
#include "import/onnx/import.h"
#include "import/timm.h"
#include "import/zoo/zoo.h"
#include "io/tensors/formats.h"

namespace planish::importer {
namespace {

bool may_be_a_picture(const graph::NamedValue& input) {
  const graph::Value value = input.value;
  return is_float(value.dtype()) && value.rank() == 4 && (value.dim(1) == 3 || !value.dim(1).is_constant());
}

ModelGraph import_onnx(const ModelSource& source, const ImportOptions& options) {
  if (!options.weights.empty())
    throw UserError("{} is for zoo models; an ONNX file has its own", option_name("weights"));
  const io::onnx::ModelProto file = io::read_onnx_model(source.file);
  ModelGraph model{options.stateful ? onnx::import_stateful(file, options.shapes)
                                    : onnx::import_model(file, {options.shapes}).graph};
  model.is_stateful = options.stateful;
  model.pictures = picture_settings_for(*model.graph, source);
  return model;
}

ModelGraph import_language_model(const ModelSource& source, const ImportOptions& options) {
  if (!options.weights.empty() || !options.shapes.empty()) {
    throw UserError("{} and {} do not apply to a language model; {} sets its length", option_name("weights"),
                    option_name("shape"), option_name("context"));
  }
  const models::LanguageSource model(source);
  return {.graph = model.graph(options.context), .attachment = model.attachment(options.context)};
}

ModelGraph import_zoo(const std::string& name, const std::string& weights, const InputShapes& shapes,
                      const zoo::ResNetArguments& arguments = {}) {
  if (weights.empty()) return {.graph = zoo::build(name, nullptr, shapes), .has_seeded_weights = true};
  const io::TensorFile file = io::open_tensors(weights);
  return {zoo::build(name, &file, shapes, arguments)};
}

ModelGraph import_timm(const ModelSource& source, const ImportOptions& options) {
  io::JsonFields config = read_settings(source.repository("config.json"));
  const std::string architecture = config.string("architecture", "");
  zoo::ResNetArguments arguments = read_timm_arguments(config);
  // Other weights may have been trained for other classes.
  if (!options.weights.empty() && arguments.classes != 0) arguments.classes.reset();
  const std::string weights =
      options.weights.empty() ? source.repository("model.safetensors").value() : options.weights;
  ModelGraph model = import_zoo(architecture, weights, options.shapes, arguments);
  model.pictures = read_picture_settings(source.repository, source.folders);
  return model;
}

}  // namespace

std::string ModelGraph::annotations() const {
  nlohmann::json object{{"seeded_weights", has_seeded_weights}, {"image", io::recipe_as_json(pictures.recipe)}};
  if (is_stateful) object["stateful"] = true;
  if (!pictures.labels.empty()) object["labels"] = pictures.labels;
  if (!pictures.refusal.empty()) object["image_refusal"] = pictures.refusal;
  return object.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

PictureSettings picture_settings_for(const graph::Graph& graph, const ModelSource& source) {
  return std::ranges::any_of(graph.inputs(), may_be_a_picture)
             ? read_picture_settings(source.repository, source.folders)
             : PictureSettings();
}

ModelGraph import_graph(const ModelSource& source, const ImportOptions& options) {
  if (source.kind == ModelKind::library)
    throw UserError("{} is compiled already, so it can only be loaded; give the model that it came from", source.name);
  if (options.stateful && options.context != 0) {
    throw UserError("{} is for ONNX models and {} for language models, so give only one", option_name("stateful"),
                    option_name("context"));
  }
  if (options.stateful && source.kind != ModelKind::onnx)
    throw UserError("{} is for ONNX models, which {} is not", option_name("stateful"), source.name);
  if (source.kind == ModelKind::zoo) {
    if (options.context != 0)
      throw UserError("{} is for language models, which {} is not", option_name("context"), source.name);
    return import_zoo(source.name.substr(kZooPrefix.size()), options.weights, options.shapes);
  }
  // Only the context tells that a pipe holds a language model.
  if (source.is_language_model() || options.context != 0) return import_language_model(source, options);
  if (source.kind == ModelKind::timm) return import_timm(source, options);
  if (source.kind == ModelKind::onnx) return import_onnx(source, options);
  throw io::bad_file(
      io::Cause::missing_file, {source.name},
      "found neither model.onnx nor a timm model with model.safetensors that is one of {}, nor a language model of "
      "a known architecture ({}); name an ONNX file in it",
      join(zoo::names()), models::known_model_types());
}

}  // namespace planish::importer
