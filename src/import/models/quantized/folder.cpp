#include "import/models/quantized/folder.h"

#include "base/text.h"
#include "import/models/importers.h"
#include "import/models/quantized/layer_parts.h"

namespace planish::importer::models {
namespace {

using Json = nlohmann::json;

struct QuantMethod {
  std::string_view name;
  void (*join)(ConfigKeys& keys, LayerParts& parts);
};

constexpr auto kQuantMethods = std::to_array<QuantMethod>({
    {"awq", join_awq},
    {"compressed-tensors", join_compressed_tensors},
    {"fp8", join_fp8},
    {"gptq", join_gptq},
    {"modelopt", join_modelopt},
    {"mxfp4", join_mxfp4},
    {"mxfp8", join_fp8},
});

/// The settings under the first key that has any. All such keys are removed. MLX's own key is first, since it writes
/// the other too.
std::optional<ConfigKeys> take_quantization_keys(Json& config, const std::string& model) {
  std::optional<ConfigKeys> found;
  const auto take_from = [&](Json& holder, const std::string& path) {
    for (const char* key : {"quantization", "quantization_config", "compression_config"}) {
      if (!holder.contains(key)) continue;
      if (!found && !holder[key].is_null()) found = ConfigKeys(holder, model, path).nested(key);
      holder.erase(key);
    }
  };
  take_from(config, "");
  if (config.contains("text_config") && config["text_config"].is_object())
    take_from(config["text_config"], "text_config.");
  return found;
}

}  // namespace

FolderQuantization::FolderQuantization(Json& config, const std::string& model)
    : model_(model), keys_(take_quantization_keys(config, model)) {
  if (!keys_) return;
  if (!keys_->has("quant_method") && keys_->has("group_size") && keys_->has("bits")) {
    join_ = join_mlx;
  } else {
    choose_method(keys_->has("quant_algo") ? "modelopt" : "");
  }
}

void FolderQuantization::choose_method(const std::string& usual) {
  const auto* const found =
      std::ranges::find(kQuantMethods, lower_case(keys_->text("quant_method", usual)), &QuantMethod::name);
  if (found == kQuantMethods.end())
    keys_->refuse("quant_method",
                  fmt::format("one of {}, or MLX's format", join(kQuantMethods, ", ", &QuantMethod::name)));
  join_ = found->join;
}

void FolderQuantization::look_in(const Repository& repository, const std::string& file, const std::string& method) {
  const std::optional<std::string> path = join_ ? std::nullopt : repository(file);
  if (!path) return;
  keys_ = ConfigKeys(read_json(path), model_, "", file);
  choose_method(method);
}

std::optional<io::TensorFile> FolderQuantization::open_gptq_file(const Repository& repository) {
  look_in(repository, "quantize_config.json", "gptq");
  if (join_ != join_gptq) return std::nullopt;
  std::string stem = keys_->text("model_file_base_name", "");
  if (stem.empty() || stem.find('/') != std::string::npos)
    stem = fmt::format("gptq_model-{}bit-{}g", keys_->count("bits"), keys_->value("group_size").dump());
  return open_checkpoint(repository, {stem + ".safetensors", stem + ".bin"});
}

std::optional<FolderWeights> FolderQuantization::open(const Repository& repository) {
  std::optional<io::TensorFile> weights = open_checkpoint(repository, kCheckpointFiles);
  if (!weights) weights = open_gptq_file(repository);
  if (!weights) return std::nullopt;
  LayerParts parts(*weights, model_);
  if (!parts.stems(".qweight").empty()) {
    look_in(repository, "quantize_config.json", "gptq");
    look_in(repository, "quant_config.json", "awq");
  }
  if (!parts.stems(".weight_scale").empty()) look_in(repository, "hf_quant_config.json", "modelopt");
  if (!join_) return FolderWeights{*weights};
  join_(*keys_, parts);
  return parts.finish();
}

}  // namespace planish::importer::models
