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

/// The settings that change no value of a weight, or whose effect the tensors show.
constexpr std::string_view kHarmlessQuantizationKeys =
    // Which layers are quantised, and in what types and groups.
    "quant_method quant_algo quantization format fmt scale_fmt bits w_bit group_size q_group_size sym zero_point "
    "desc_act lm_head pack_dtype packing_format data_type scale_dtype store_dtype config_groups quantized_layers "
    "mode extra_config weight_per_tensor ignore ignored_layers exclude_modules modules_to_* "
    "modules_in_block_to_quantize "
    "*block_name_to_quantize to_quant_block_names quantization_status has_zero_point pre_quant_scale "
    // The rounding of activations and of the KV cache, for which Planish has its own.
    "activation_* act_* kv_cache_* "
    // Calibration.
    "damp_* true_sequential static_groups mse dataset tokenizer pad_token_id batch_size model_seqlen seqlen nsamples "
    "n_samples iters lr minmax_lr amp enable_* low_gpu_mem_usage gradient_accumulate_steps cache_block_outputs "
    "module_name_preceding_first_block hyb_act duo_scaling train_bs "
    // Where the folder came from, and the kernels of other runtimes.
    "meta producer provider version *_version model_name_or_path model_file_base_name global_compression_ratio backend "
    "dequantize run_compressed use_cuda_fp16 *exllama exllama_config max_input_length do_fuse fuse_max_seq_len";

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
  // MLX names each layer that has settings of its own, or none.
  for (const std::string& name : join_ == join_mlx ? keys_->names() : std::vector<std::string>()) {
    if (name.find('.') != std::string::npos) keys_->value(name);
  }
  keys_->refuse_unread(kHarmlessQuantizationKeys);
  return parts.finish();
}

}  // namespace planish::importer::models
