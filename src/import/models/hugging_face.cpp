// A folder as transformers saves it.
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "base/file.h"
#include "base/text.h"
#include "import/models/adapters/adapter.h"
#include "import/models/hugging_face_config.h"
#include "import/models/importers.h"
#include "import/models/names.h"
#include "import/models/quantized/into_model.h"
#include "io/tensors/formats.h"
#include "io/tensors/json_fields.h"
#include "io/tensors/json_text.h"
#include "io/tensors/settings.h"

namespace planish::importer::models {
namespace {

using Json = nlohmann::json;

bool has_weights(const Repository& repository) {
  return std::ranges::any_of(
      kCheckpointFiles, [&](const std::string& file) { return repository(file) || repository(file + ".index.json"); });
}

}  // namespace

std::optional<io::TensorFile> open_checkpoint(const Repository& repository, const std::vector<std::string>& files) {
  for (const std::string& file : files) {
    if (const std::optional<std::string> path = repository(file)) return io::open_tensors(*path);
    const std::optional<std::string> index = repository(file + ".index.json");
    if (!index) continue;
    // Asking for a shard downloads it.
    const Json listing = read_json(index);
    std::set<std::string> shards;
    for (const Json& shard : listing.at("weight_map")) shards.insert(shard.get<std::string>());
    for (const std::string& shard : shards) repository(shard);
    return io::open_tensors(*index);
  }
  return std::nullopt;
}

Json parse_json(std::string_view text) { return Json::parse(text); }

Json read_json(const std::optional<std::string>& path) {
  if (!path) return Json::object();
  const io::Source source = io::Source::open(*path);
  refuse_placeholder(source);
  const Buffer text = source.read();
  io::check_json_limits(io::as_text(text.bytes()), source.place());
  try {
    Json object = parse_json(io::as_text(text.bytes()));
    if (object.is_object()) return object;
  } catch (const Json::exception& error) {
    throw io::bad_file(io::Cause::malformed, {*path}, "not valid JSON: {}", error.what());
  }
  throw io::bad_file(io::Cause::malformed, {*path}, "expected a JSON object");
}

std::int64_t whole_number(const Json& value) {
  if (std::abs(value.get<double>()) < 0x1p63) return value.get<std::int64_t>();
  throw UserError("{} in a JSON file does not fit 64 bits", io::excerpt(value));
}

std::optional<ImportedModel> import_own_weights(const Repository& repository, const std::string& name) {
  const std::optional<std::string> config = repository("config.json");
  if (!config) return std::nullopt;
  Json whole = read_json(config);
  FolderQuantization quantization(whole, name);
  io::TensorFile model;
  model.name = name;
  model.container = "hugging-face";
  const ExpectedTensors expected = import_config(whole, model);
  const std::optional<FolderWeights> weights = quantization.open(repository);
  if (!weights) return std::nullopt;
  model.notes = weights->tensors.notes;
  const TensorNames names = import_folder_weights(*weights, expected, model);
  const std::int64_t size = model.at("token_embd.weight").shape()[0];
  import_tokenizer(repository, whole, size, model.metadata);
  return ImportedModel{model, names, expected.is_tied, repository};
}

ImportedModel import_hugging_face(const Repository& repository, const std::string& name) {
  const bool has_adapter = repository("adapter_config.json").has_value();
  const bool has_config = repository("config.json").has_value();
  // The config.json beside an adapter may be a copy of its base's, so only weights tell that the base is here.
  if (has_adapter && !(has_config && has_weights(repository))) return import_adapter_alone(repository, name);
  std::optional<ImportedModel> model = import_own_weights(repository, name);
  if (!model) {
    throw io::bad_file(io::Cause::missing_file, {name}, "{}",
                       has_config ? "found neither model.safetensors nor pytorch_model.bin, whole or in shards"
                                  : "found no config.json; if it holds GGUF files, name one of them");
  }
  if (has_adapter) apply_adapter(repository, name, *model);
  return *model;
}

}  // namespace planish::importer::models
