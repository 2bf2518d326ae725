// OLMo 2, which normalises what each branch gives and not what it takes, and OLMo 3, which adds sliding windows.
#include <cmath>

#include "family_files.h"

namespace planish::importer::models::olmo2 {
namespace {

constexpr ConfigDefaults kDefaults{.vocabulary = 50304, .width = 4096, .hidden = 11008, .layers = 32, .heads = 32};
constexpr WindowDefaults kWindows{.period = 4};
constexpr double kBase3 = 500000;

constexpr const char* kNormNames =
    "post_attention_norm=post_attention_layernorm post_ffw_norm=post_feedforward_layernorm ";

void read_olmo2(ConfigReader& config) {
  config.read_rope();
  if (config.deciding_flag("attention_bias", false)) config.allow_biases(kAttentionLayers);
}

void read_olmo3(ConfigReader& config) {
  // transformers would pass over settings for all layers, and run the model unscaled.
  if (const ConfigKeys all = config.keys.nested("rope_parameters"); !all.empty() && !all.has("full_attention"))
    all.refuse("full_attention",
               "RoPE's settings under this key, and those of the other layers under sliding_attention");
  config.read_rope_by_layer_type(kBase3, kBase3);
  if (config.deciding_flag("attention_bias", false)) config.allow_biases(kAttentionLayers);
  const auto slides = [](std::int64_t layer) { return slides_in_period(layer, kWindows.period); };
  config.read_layer_types(config.read_window(4096), slides, kWindows);
}

void read_keys(Hyperparameters& model) {
  model.read_windows(kWindows);
  model.read_rope();
  // Published files have YaRN's whole magnitude under this key, where others have only a further factor.
  const double further = model.keys.positive("rope.scaling.attn_factor", 1);
  if (model.keys.string("rope.scaling.type", "") == "yarn" &&
      std::abs(further / yarn_magnitude(model.keys.non_negative("rope.scaling.factor", 1)) - 1) < 1e-4)
    model.rope.magnitude /= further;
  const double base = model.keys.positive("rope.freq_base", kUsualRopeBase);
  const double window_base = model.keys.positive("rope.freq_base_swa", base);
  model.note_unfollowed("rope.freq_base_swa", window_base != base);
  model.window_rope = layers::rope_frequencies(model.rotated, window_base);
}

/// One norm spans all the heads.
Value normalised(const DecoderBlock& block, Value heads, const std::string& name) {
  const Value whole = ops::reshape(heads, {heads.dim(0), heads.dim(1) * heads.dim(2)});
  return ops::reshape(block.rms_norm(whole, name), heads.shape());
}

Value forward(Decoder& model) {
  Value x = model.embed();
  for (const DecoderBlock& block : model.blocks()) {
    AttentionHeads heads = block.qkv(x);
    heads.queries = normalised(block, heads.queries, "attn_q_norm");
    heads.keys = normalised(block, heads.keys, "attn_k_norm");
    heads = block.rope(heads);
    x = block.kept(x);
    x = x + block.rms_norm(block.attention(heads), "post_attention_norm");
    x = x + block.rms_norm(block.gated_mlp(x), "post_ffw_norm");
  }
  return model.logits(model.rms_norm(x, "output_norm"));
}

}  // namespace

std::vector<Family> describe() {
  return {{.architecture = "olmo2",
           .model_types = {{"olmo2", kDefaults, read_olmo2}, {"olmo3", kDefaults, read_olmo3}},
           .folder = {.names = std::string(kNormNames) + kUsualTensorNames},
           .read_keys = read_keys,
           .forward = forward}};
}

}  // namespace planish::importer::models::olmo2
