// Qwen 2, whose projections have biases, and Qwen 3, which normalises each head of the queries and keys, and may
// have experts.
#include "family_files.h"
#include "import/models/rows.h"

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

constexpr ConfigDefaults kWithExperts{.vocabulary = 151936,
                                      .width = 2048,
                                      .hidden = 6144,
                                      .layers = 24,
                                      .heads = 32,
                                      .kv_heads = 4,
                                      .context = 32768,
                                      .epsilon = 1e-6};

constexpr const char* kRenormalizeKey = "expert_weights_norm";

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

void read_qwen3_moe(ConfigReader& config) {
  config.read_rope();
  const std::int64_t window = config.keys.flag("use_sliding_window", false) ? config.read_window(4096) : 0;
  if (window > 0) config.out.count("attention.sliding_window", window);
  if (config.deciding_flag("attention_bias", false)) config.allow_biases(kAttentionLayers);
  config.read_experts({.count_key = "num_local_experts num_experts",
                       .count = 128,
                       .used = 8,
                       .hidden_key = "moe_intermediate_size",
                       .hidden = 768});
  config.keys.require("decoder_sparse_step", 1, "layers without experts");
  config.keys.require("mlp_only_layers", nlohmann::json::array(), "layers without experts");
  if (!config.keys.flag("norm_topk_prob", false)) config.out.flag(kRenormalizeKey, false);
}

void read_keys(Hyperparameters& model) {
  model.read_windows();
  model.read_rope();
}

void read_keys_with_experts(Hyperparameters& model) {
  read_keys(model);
  model.read_experts(model.hidden[0] / model.keys.count("expert_used_count"));
  model.note_unfollowed(kRenormalizeKey, !model.keys.flag(kRenormalizeKey, true));
}

template <int kVersion>
Value forward(Decoder& model) {
  Hyperparameters& settings = model.settings();
  Value x = model.embed();
  for (const DecoderBlock& block : model.blocks()) {
    const AttentionHeads heads = block.qkv(block.rms_norm(x, "attn_norm"));
    x = block.add_attention(x, block.rope(kVersion == 3 ? block.rms_norm_heads(heads) : heads));
    const Value normed = block.rms_norm(x, "ffn_norm");
    x = x + (settings.experts > 0 ? block.experts(normed, settings.keys.flag(kRenormalizeKey, true))
                                  : block.gated_mlp(normed));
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
           .forward = forward<3>},
          {.architecture = "qwen3moe",
           .model_types = {{"qwen3_moe", kWithExperts, read_qwen3_moe}},
           .config_keys = "decoder_sparse_step mlp_only_layers",
           .gguf_keys = "expert_count expert_used_count expert_weights_norm",
           .folder = {.names = kUsualTensorNames + expert_names("mlp") + "ffn_gate_inp=mlp.gate", .split = split_gates},
           .read_keys = read_keys_with_experts,
           .forward = forward<3>}};
}

}  // namespace planish::importer::models::qwen
