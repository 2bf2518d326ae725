// Qwen 2, whose projections have biases, and Qwen 3, which normalises each head of the queries and keys.
#include "family_files.h"

namespace planish::importer::models::qwen {
namespace {

constexpr ConfigDefaults defaults(std::int64_t head_length) {
  return {.vocabulary = 151936,
          .width = 4096,
          .hidden = 22016,
          .layers = 32,
          .heads = 32,
          .kv_heads = 32,
          .head_length = head_length,
          .context = 32768,
          .epsilon = 1e-6};
}

void read_positions(ConfigReader& config) {
  config.read_rope();
  ConfigKeys& keys = config.keys;
  const bool uses_window = keys.flag("use_sliding_window", false);
  if (!uses_window && std::ranges::count(keys.value("layer_types"), nlohmann::json("sliding_attention")) > 0)
    keys.refuse("use_sliding_window", "true, as some layer_types are sliding_attention");
  const std::int64_t window = uses_window ? config.read_window(4096) : 0;
  config.read_layer_types(window, [&](std::int64_t layer) {
    return window > 0 && (keys.value("max_window_layers") == 0 || layer >= keys.count("max_window_layers", 28));
  });
}

void read_qwen2(ConfigReader& config) {
  read_positions(config);
  config.allow_biases("attn_q attn_k attn_v");
}

void read_qwen3(ConfigReader& config) {
  read_positions(config);
  if (config.deciding_flag("attention_bias", false)) config.allow_biases(kAttentionLayers);
}

void read_keys(Hyperparameters& model) {
  model.read_windows();
  model.read_rope();
}

template <int kVersion>
Value forward(Decoder& model) {
  Value x = model.embed();
  for (const DecoderBlock& block : model.blocks()) {
    const AttentionHeads heads = block.qkv(block.rms_norm(x, "attn_norm"));
    x = block.add_attention(x, block.rope(kVersion == 3 ? block.rms_norm_heads(heads) : heads));
    x = x + block.gated_mlp(block.rms_norm(x, "ffn_norm"));
  }
  return model.logits(model.rms_norm(x, "output_norm"));
}

}  // namespace

std::vector<Family> describe() {
  return {{.architecture = "qwen2",
           .model_types = {{"qwen2", defaults(0), read_qwen2}},
           .config_keys = "use_sliding_window max_window_layers is_qwen2_config",
           .folder = {.names = kUsualTensorNames},
           .read_keys = read_keys,
           .forward = forward<2>},
          {.architecture = "qwen3",
           .model_types = {{"qwen3", defaults(128), read_qwen3}},
           .folder = {.names = kUsualTensorNames},
           .read_keys = read_keys,
           .forward = forward<3>}};
}

}  // namespace planish::importer::models::qwen
