// A folder as transformers saves it.
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "base/file.h"
#include "base/order.h"
#include "import/models/hugging_face_config.h"
#include "import/models/hyperparameters.h"
#include "import/models/importers.h"
#include "import/models/names.h"
#include "import/models/rows.h"
#include "import/models/words.h"
#include "io/tensors/conversion.h"
#include "io/tensors/formats.h"
#include "io/tensors/json_text.h"
#include "io/tensors/settings.h"

namespace planish::importer::models {
namespace {

using io::LazyTensor;
using Json = nlohmann::json;

io::TensorFile open_weights(const Repository& repository, const std::string& name) {
  for (const std::string file : {"model.safetensors", "pytorch_model.bin"}) {
    if (const std::optional<std::string> path = repository(file)) return io::open_tensors(*path);
    const std::optional<std::string> index = repository(file + ".index.json");
    if (!index) continue;
    // Asking for a shard downloads it.
    const Json listing = read_json(*index);
    std::set<std::string> shards;
    for (const Json& shard : listing.at("weight_map")) shards.insert(shard.get<std::string>());
    for (const std::string& shard : shards) repository(shard);
    return io::open_tensors(*index);
  }
  throw UserError("{}: found neither model.safetensors nor pytorch_model.bin, whole or in shards", name);
}

LazyTensor plus_one(const LazyTensor& gains) {
  return transformed(io::cast(gains, DType::f32), DType::f32, [](io::Bytes in, std::byte* out) {
    const std::span values(reinterpret_cast<const float*>(in.data()), in.size() / sizeof(float));
    std::ranges::transform(values, reinterpret_cast<float*>(out), [](float gain) { return gain + 1; });
  });
}

/// A tensor whose shape does not fit stays as it is, for the graph builder to name.
LazyTensor in_gguf_layout(const LazyTensor& tensor, const Architecture& architecture, const io::Settings& keys) {
  const auto is = [&](std::string_view part) { return tensor.name().find(part) != std::string::npos; };
  const std::string_view name = architecture.name;
  if (tensor.byte_count() == 0 || tensor.shape().empty()) return tensor;
  if (architecture.is_gemma && is("norm.")) return plus_one(tensor);
  const std::int64_t rows = tensor.shape()[0];
  const std::int64_t heads = keys.count("attention.head_count");
  const std::int64_t key_heads = keys.count("attention.head_count_kv", heads);
  const std::int64_t length =
      keys.count("attention.key_length", std::max<std::int64_t>(keys.count("embedding_length") / heads, 1));
  const std::int64_t turned = keys.count("rope.dimension_count", length);
  if (name == "llama" && (is("attn_q.") || is("attn_k.")) && turned <= length && turned % 2 == 0)
    return with_rows(tensor, inverse_order(neighbours_to_halves(rows, length, turned)));
  const bool groups_heads = name == "gptneox" || name == "bloom" || name == "falcon";
  if (groups_heads && is("attn_qkv.") && heads % key_heads == 0 && rows % length == 0 &&
      rows / length == heads + 2 * key_heads)
    return with_rows(tensor, ungrouped_heads(heads, key_heads, length));
  return tensor;
}

bool is_for_pictures(std::string_view name) {
  return name.find("vision_tower.") != std::string::npos || name.find("multi_modal_projector.") != std::string::npos;
}

/// transformers drops a tensor that the configuration has no place for, which cannot be what the checkpoint meant.
void check_expected(const io::TensorFile& model, const TensorNames& names, const ExpectedTensors& expected) {
  for (const LazyTensor& tensor : model.tensors()) {
    const std::string stem = stem_of(tensor.name());
    if ((tensor.name().ends_with(".bias") && !lists(expected.biased, stem)) ||
        (stem == "attn_norm_2" && !expected.has_two_norms))
      names.refuse(model, tensor.name(), io::Cause::unknown_tensor, "the model has no use for it");
  }
  if (expected.has_two_norms) names.at(model, "blk.0.attn_norm_2.weight");
  if (!expected.is_tied) names.at(model, "output.weight");
}

ImportedModel import_checked(const Json& whole, const Repository& repository, const std::string& name) {
  io::TensorFile model;
  model.name = name;
  model.container = "hugging-face";
  const ExpectedTensors expected = import_config(whole, model);
  const io::Metadata metadata = model.metadata;
  const Architecture& architecture =
      find_architecture(io::Settings(metadata, name).string("general.architecture"), name);
  const io::Settings keys(metadata, name, fmt::format("{}.", architecture.name));
  const io::TensorFile weights = open_weights(repository, name);
  model.notes = weights.notes;
  TensorNames names(architecture.name, false);
  names.deciding_keys = expected.deciding_keys;
  std::vector<LazyTensor> tensors;
  for (const LazyTensor& tensor : weights.tensors()) {
    if (!is_derived_buffer(tensor.name()) && !(architecture.name == "gemma3" && is_for_pictures(tensor.name())))
      tensors.push_back(names.adopt(tensor, name));
  }
  // Either of two tied tensors stands for both. If a checkpoint has both, each is used, as in transformers.
  const bool lacks_table = std::ranges::count(tensors, "token_embd.weight", &LazyTensor::name) == 0;
  for (const LazyTensor& tensor : tensors) {
    if (expected.is_tied && lacks_table && tensor.name() == "output.weight") {
      model.add(tensor.renamed("token_embd.weight"));
    } else {
      model.add(names.is_transposed(tensor) ? transposed(tensor) : in_gguf_layout(tensor, architecture, keys));
    }
  }
  check_expected(model, names, expected);
  const std::int64_t size = keys.count("vocab_size");
  names.at(model, "token_embd.weight", {size, keys.count("embedding_length")});
  import_tokenizer(repository, whole, size, model.metadata);
  return {model, names, expected.is_tied};
}

}  // namespace

Json read_json(const std::string& path) {
  const io::Source source = io::Source::open(path);
  refuse_placeholder(source);
  const Buffer text = source.read();
  io::check_json_limits(io::as_text(text.bytes()), source.place());
  try {
    Json object = Json::parse(io::as_text(text.bytes()));
    if (object.is_object()) return object;
  } catch (const Json::exception& error) {
    throw UserError("{}: not valid JSON: {}", path, error.what());
  }
  throw UserError("{}: expected a JSON object", path);
}

std::int64_t whole_number(const Json& value) {
  if (std::abs(value.get<double>()) < 0x1p63) return value.get<std::int64_t>();
  throw UserError("{} in a JSON file does not fit 64 bits", value.dump());
}

ImportedModel import_hugging_face(const std::string& config, const Repository& repository, const std::string& name) {
  try {
    return import_checked(read_json(config), repository, name);
  } catch (const Json::exception& error) {
    throw UserError("{}: a JSON file is not as transformers writes it: {}", name, error.what());
  }
}

}  // namespace planish::importer::models
