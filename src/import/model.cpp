#include "import/model.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/random.h"
#include "base/text.h"
#include "base/usage.h"
#include "import/models/hyperparameters.h"
#include "import/models/importers.h"
#include "import/models/source.h"
#include "import/onnx/import.h"
#include "import/onnx/initializers.h"
#include "import/timm.h"
#include "import/zoo/zoo.h"
#include "io/tensors/formats.h"
#include "ir/graph/named_weights.h"
#include "ir/graph/narrow_weights.h"

namespace planish::importer {
namespace {

bool may_be_a_picture(const graph::NamedValue& input) {
  const graph::Value value = input.value;
  return is_float(value.dtype()) && value.rank() == 4 && (value.dim(1) == 3 || !value.dim(1).is_constant());
}

/// Hashes `structure`, which describes a model's files, with the options that shape its graph.
std::string fingerprint_of(std::string structure, const ImportOptions& options) {
  for (const auto& [input, shape] : options.shapes) structure += fmt::format("\n{}={}", input, join(shape, ","));
  return fmt::format("{:016x}", stable_hash(fmt::format("{}\n{} {}", structure, options.context, options.stateful)));
}

/// Gives the graph the weights that its file has no place for, but that `get_params` names: those that the importer
/// cut, joined or repeated.
void replace_in_graph(ModelGraph& model, const io::TensorFile& derived, const ImportOptions& options) {
  if (derived.tensors().empty()) return;
  io::TensorFile weights;
  for (const io::LazyTensor& tensor : derived.tensors()) {
    for (const io::LazyTensor& own : options.weights->tensors()) {
      if (graph::is_made_from(tensor.name(), own.name()) && !derived.find(own.name()))
        throw UserError("'{}' is given both as it is and as part of '{}'; leave one out", own.name(), tensor.name());
    }
    weights.add(graph::as_stored(tensor, model.narrow_types));
  }
  model.graph = graph::with_weights(*model.graph, !model.attachment.empty(), weights);
}

ModelGraph import_onnx(const ModelSource& source, const ImportOptions& options) {
  io::onnx::ModelProto file = io::read_onnx_model(source.file);
  const io::TensorFile others = onnx::replace_tensors(file, options.weights.value_or(io::TensorFile()));
  onnx::TensorReads reads(file);
  ModelGraph model{options.stateful ? onnx::import_stateful(file, options.shapes)
                                    : onnx::import_model(file, {options.shapes}).graph};
  // A subgraph that is unrolled, or a function that is called twice, imports its initialisers each time.
  std::map<std::string, int> counts;
  for (const io::onnx::ModelTensor& tensor : io::onnx::tensors_of(file)) ++counts[tensor.name];
  model.graph =
      graph::with_shared_weights(std::move(model.graph), [&](const std::string& name) { return counts[name] == 1; });
  model.fixed_tensors = reads.fixed_tensors(*model.graph);
  model.fingerprint = fingerprint_of(reads.structure(), options);
  model.constant_nodes = reads.constant_nodes();
  model.narrow_types = onnx::narrow_types(file);
  model.operator_types = onnx::operator_types(file);
  replace_in_graph(model, others, options);
  model.is_stateful = options.stateful;
  model.pictures = picture_settings_for(*model.graph, source);
  return model;
}

/// Replaces the tensors that the options give, and quantises the result if they ask for that. Returns the given tensors
/// that the model's file has no place for.
io::TensorFile change_tensors(models::LanguageSource& language, const ImportOptions& options) {
  if (options.quantize.empty()) return options.weights ? language.replace(*options.weights) : io::TensorFile();
  // Bytes are blocks of the quantised model, as `get_params` gives them, so they go in after the quantising.
  io::TensorFile numbers;
  io::TensorFile later;
  if (options.weights) {
    for (const io::LazyTensor& tensor : options.weights->tensors())
      (tensor.dtype() != ElementType::u8 && language.file().find(tensor.name()) ? numbers : later).add(tensor);
    language.replace(numbers);
  }
  language.quantize(options.quantize, options.context);
  return options.weights ? language.replace(later) : io::TensorFile();
}

/// False for a source that is plainly something else. Only its reader can tell what a pipe holds, or a file is missing.
bool may_be_a_language_model(const ModelSource& source) {
  if (source.kind == ModelKind::hugging_face)
    return models::read_json(source.repository("config.json")).contains("model_type") ||
           source.repository("adapter_config.json");
  std::error_code absent;
  return source.is_language_model() || (!source.file.empty() && !std::filesystem::is_regular_file(source.file, absent));
}

ModelGraph import_language_model(const ModelSource& source, const ImportOptions& options) {
  if (!options.shapes.empty()) {
    throw UserError("{} does not apply to a language model; {} sets its length", option_name("shape"),
                    option_name("context"));
  }
  models::LanguageSource language(source, options.lora);
  const io::TensorFile others = change_tensors(language, options);
  ModelGraph model{.graph = language.graph(options.context),
                   .attachment = language.attachment(options.context),
                   .fingerprint = fingerprint_of(language.structure(), options)};
  if (!options.quantize.empty()) model.weights_identity = language.identity(options.context, options.quantize);
  for (const io::LazyTensor& tensor : language.file().tensors()) {
    if (models::holds_rope_factors(tensor.name())) model.fixed_tensors[tensor.name()] = graph::hash_of(tensor.load());
  }
  replace_in_graph(model, others, options);
  return model;
}

ModelGraph import_zoo(const std::string& name, const std::optional<io::TensorFile>& weights,
                      const ImportOptions& options, const zoo::ResNetArguments& arguments = {}) {
  // The other arguments decide only the weights' names and shapes, which packing checks.
  const std::string structure = fmt::format("{} {} {} [{}]", name, static_cast<int>(arguments.pooling),
                                            static_cast<int>(arguments.activation), join(arguments.input_size));
  return {.graph = zoo::build(name, weights ? &*weights : nullptr, options.shapes, arguments),
          .has_seeded_weights = !weights,
          .fingerprint = fingerprint_of(structure, options)};
}

ModelGraph import_timm(const ModelSource& source, const ImportOptions& options) {
  io::JsonFields config = read_settings(source.repository("config.json"));
  const std::string architecture = config.string("architecture", "");
  zoo::ResNetArguments arguments = read_timm_arguments(config);
  // Other weights may have been trained for other classes.
  if (options.weights && arguments.classes != 0) arguments.classes.reset();
  const io::TensorFile weights =
      options.weights ? *options.weights : io::open_tensors(source.repository("model.safetensors").value());
  ModelGraph model = import_zoo(architecture, weights, options, arguments);
  model.pictures = read_picture_settings(source.repository, source.folders);
  return model;
}

}  // namespace

std::string ModelGraph::annotations() const {
  nlohmann::json object{{"seeded_weights", has_seeded_weights}, {"image", io::recipe_as_json(pictures.recipe)}};
  if (!fingerprint.empty()) object["fingerprint"] = fingerprint;
  if (!fixed_tensors.empty()) object["fixed_tensors"] = fixed_tensors;
  if (!constant_nodes.empty()) object["constant_nodes"] = constant_nodes;
  if (!narrow_types.empty()) object["narrow_types"] = narrow_types;
  if (!operator_types.empty()) object["operator_types"] = operator_types;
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
  // The first option that only a language model takes, if any is given.
  const std::string_view language_option = options.context != 0        ? "context"
                                           : !options.quantize.empty() ? "quantize"
                                           : !options.lora.empty()     ? "lora"
                                                                       : "";
  if (options.stateful && !language_option.empty()) {
    throw UserError("{} is for ONNX models and {} for language models, so give only one", option_name("stateful"),
                    option_name(language_option));
  }
  if (options.stateful && source.kind != ModelKind::onnx)
    throw UserError("{} is for ONNX models, which {} is not", option_name("stateful"), source.name);
  if (!options.quantize.empty() && !may_be_a_language_model(source)) {
    throw UserError(
        "{} is for language models, which {} is not; give a GGUF or GGML file or a Hugging Face model, or for a "
        "network use {}",
        option_name("quantize"), source.name, option_name("precision", "int8"));
  }
  if (!options.lora.empty() && !may_be_a_language_model(source))
    throw UserError("{} is for language models, which {} is not", option_name("lora"), source.name);
  if (source.kind == ModelKind::zoo) {
    if (options.context != 0)
      throw UserError("{} is for language models, which {} is not", option_name("context"), source.name);
    return import_zoo(source.name.substr(kZooPrefix.size()), options.weights, options);
  }
  // Only the options tell that a pipe holds a language model.
  if (source.is_language_model() || !language_option.empty()) return import_language_model(source, options);
  if (source.kind == ModelKind::timm) return import_timm(source, options);
  if (source.kind == ModelKind::onnx) return import_onnx(source, options);
  throw io::bad_file(
      io::Cause::missing_file, {source.name},
      "found neither model.onnx nor a timm model with model.safetensors that is one of {}, nor a language model of "
      "a known architecture ({}); name an ONNX file in it",
      join(zoo::names()), models::known_model_types());
}

}  // namespace planish::importer
