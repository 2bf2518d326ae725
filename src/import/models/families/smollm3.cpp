// SmolLM3, in which some layers have no RoPE.
#include "family_files.h"
#include "import/models/rows.h"

namespace planish::importer::models::smollm3 {
namespace {

constexpr ConfigDefaults kDefaults{.vocabulary = 128256,
                                   .width = 2048,
                                   .hidden = 11008,
                                   .layers = 36,
                                   .heads = 16,
                                   .kv_heads = 4,
                                   .context = 32768,
                                   .epsilon = 1e-6,
                                   .is_tied = true};

constexpr std::int64_t kUsualPeriod = 4;
constexpr const char* kPatternKey = "attention.rope_pattern";

/// The last of each `period` layers has no RoPE.
Extents periodic_rope(std::int64_t layers, std::int64_t period) {
  Extents has_rope;
  for (std::int64_t layer = 1; layer <= layers; ++layer) has_rope.push_back(layer % period != 0 ? 1 : 0);
  return has_rope;
}

void read_config(ConfigReader& config) {
  ConfigKeys& keys = config.keys;
  config.read_rope({.base = 2e6});
  if (config.deciding_flag("attention_bias", false)) config.allow_biases(kAttentionLayers);
  if (config.deciding_flag("mlp_bias", false)) config.allow_biases(kMlpLayers);
  // Despite its name, this list has a 1 for each layer that has RoPE.
  const Extents has_rope = keys.value("no_rope_layers").is_null()
                               ? periodic_rope(config.layers, keys.count("no_rope_layer_interval", kUsualPeriod))
                               : keys.counts("no_rope_layers");
  if (std::ssize(has_rope) < config.layers) keys.refuse("no_rope_layers", "an entry for each of num_hidden_layers");
  std::vector<char> flags(config.layers);
  for (std::int64_t layer = 0; layer < config.layers; ++layer) flags[layer] = has_rope[layer] != 0 ? 1 : 0;
  config.out.flags(kPatternKey, flags);
  const std::int64_t window = config.read_window(0);
  const bool uses_window = keys.flag("use_sliding_window", false) && window > 0;
  config.read_layer_types(window, [&](std::int64_t layer) { return uses_window && has_rope[layer] == 0; });
}

void read_keys(Hyperparameters& model) {
  model.read_windows();
  model.read_rope(layers::RopePairing::interleaved);
  const Extents usual = periodic_rope(model.layers, kUsualPeriod);
  model.has_rope = model.keys.has(kPatternKey) ? model.keys.layer_counts(kPatternKey, model.layers, {}, 0) : usual;
  model.note_unfollowed(kPatternKey, model.has_rope != usual);
}

Value forward(Decoder& model) {
  Value x = model.embed();
  for (const DecoderBlock& block : model.blocks()) {
    x = block.add_attention(x, block.rope(block.qkv(block.rms_norm(x, "attn_norm"))));
    x = x + block.gated_mlp(block.rms_norm(x, "ffn_norm"));
  }
  return model.logits(model.rms_norm(x, "output_norm"));
}

}  // namespace

std::vector<Family> describe() {
  return {{.architecture = "smollm3",
           .model_types = {{"smollm3", kDefaults, read_config}},
           .config_keys = "no_rope_layers no_rope_layer_interval",
           .gguf_keys = kPatternKey,
           .folder = {.names = kUsualTensorNames, .to_gguf = interleave_pairs},
           .read_keys = read_keys,
           .forward = forward}};
}

}  // namespace planish::importer::models::smollm3
