// A folder as transformers saves it.
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "base/file.h"
#include "base/text.h"
#include "import/models/hugging_face_config.h"
#include "import/models/hugging_face_tensors.h"
#include "import/models/importers.h"
#include "import/models/names.h"
#include "io/tensors/formats.h"
#include "io/tensors/json_fields.h"
#include "io/tensors/json_text.h"
#include "io/tensors/settings.h"

namespace planish::importer::models {
namespace {

using Json = nlohmann::json;

io::TensorFile open_weights(const Repository& repository, const std::string& name) {
  for (const std::string file : {"model.safetensors", "pytorch_model.bin"}) {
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
  throw io::bad_file(io::Cause::missing_file, {name},
                     "found neither model.safetensors nor pytorch_model.bin, whole or in shards");
}

}  // namespace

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

ImportedModel import_hugging_face(const Repository& repository, const std::string& name) try {
  if (repository("adapter_config.json")) {
    throw io::bad_file(
        io::Cause::unsupported, {name},
        "adapter_config.json describes a LoRA or other PEFT adapter, which cannot be applied; merge it into the "
        "weights with PEFT's merge_and_unload, or name a folder that has the base model alone");
  }
  const std::optional<std::string> config = repository("config.json");
  if (!config)
    throw io::bad_file(io::Cause::missing_file, {name},
                       "found no config.json; if it holds GGUF files, name one of them");
  const Json whole = read_json(config);
  io::TensorFile model;
  model.name = name;
  model.container = "hugging-face";
  const ExpectedTensors expected = import_config(whole, model);
  const io::TensorFile weights = open_weights(repository, name);
  model.notes = weights.notes;
  const TensorNames names = import_tensors(weights, expected, model);
  const std::int64_t size = model.at("token_embd.weight").shape()[0];
  import_tokenizer(repository, whole, size, model.metadata);
  return {model, names, expected.is_tied};
} catch (const Json::exception& error) {
  throw io::bad_file(io::Cause::malformed, {name}, "a JSON file is not as transformers writes it: {}", error.what());
}

}  // namespace planish::importer::models
