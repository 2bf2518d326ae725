// Gemma 2, and the text model of Gemma 3. Embeddings are scaled, and each branch of a block has a norm at both ends.
#include <cmath>

#include "family_files.h"
#include "import/models/rows.h"

namespace planish::importer::models::gemma {
namespace {

constexpr ConfigDefaults defaults(std::int64_t vocabulary, std::int64_t context) {
  return {.vocabulary = vocabulary,
          .width = 2304,
          .hidden = 9216,
          .layers = 26,
          .heads = 8,
          .kv_heads = 4,
          .head_length = 256,
          .context = context,
          .epsilon = 1e-6,
          .is_tied = true};
}

constexpr WindowDefaults kWindows2{.length = 4096, .period = 2};
constexpr WindowDefaults kWindows3{.period = 6};
constexpr double kScoreCap2 = 50;
constexpr double kLogitCap2 = 30;
/// In GGUF and in config.json alike.
constexpr const char* kScoreCapKey = "attn_logit_softcapping";
constexpr const char* kLogitCapKey = "final_logit_softcapping";

constexpr const char* kNormNames =
    "post_attention_norm=post_attention_layernorm ffn_norm=pre_feedforward_layernorm "
    "post_ffw_norm=post_feedforward_layernorm ";

void read_attention(ConfigReader& config) {
  config.keys.require("use_bidirectional_attention", false, "attention in both directions");
  config.out.real("attention.scale", 1 / std::sqrt(config.keys.positive("query_pre_attn_scalar", 256)));
  if (config.deciding_flag("attention_bias", false)) config.allow_biases(kAttentionLayers);
}

void read_gemma2(ConfigReader& config) {
  config.read_rope();
  read_attention(config);
  const auto slides = [](std::int64_t layer) { return slides_in_period(layer, kWindows2.period); };
  config.read_layer_types(config.read_window(4096), slides, kWindows2);
  config.out.real(kScoreCapKey, config.keys.positive_or_off(kScoreCapKey, kScoreCap2));
  config.out.real(kLogitCapKey, config.keys.positive_or_off(kLogitCapKey, kLogitCap2));
}

/// Gemma 3 caps no scores, and the class that also sees pictures caps no logits.
void read_gemma3(ConfigReader& config) {
  config.read_rope_by_layer_type(1e6, config.keys.positive("rope_local_base_freq", kUsualRopeBase));
  read_attention(config);
  const auto slides = [&](std::int64_t layer) {
    return slides_in_period(layer, config.keys.count("sliding_window_pattern", kWindows3.period));
  };
  config.read_layer_types(config.read_window(4096), slides, kWindows3);
}

void read_gemma3_text(ConfigReader& config) {
  read_gemma3(config);
  if (const double cap = config.keys.positive_or_off(kLogitCapKey); cap > 0) config.out.real(kLogitCapKey, cap);
}

/// transformers stores each gain of a norm less one.
io::LazyTensor add_one_to_gains(const io::LazyTensor& tensor, const io::Settings& /*keys*/) {
  return stem_of(tensor.name()).ends_with("norm") ? mapped(tensor, [](float gain) { return gain + 1; }) : tensor;
}

/// The largest model, known by its layers, divides by another length. Files from other converters do not say so.
void read_score_scale(Hyperparameters& model, std::int64_t layers_of_largest) {
  if (model.layers == layers_of_largest) model.score_scale = 1 / std::sqrt(model.width / model.heads);
  model.read_score_scale();
}

void read_keys2(Hyperparameters& model) {
  model.read_windows(kWindows2);
  read_score_scale(model, 46);
  model.score_cap = model.keys.non_negative(kScoreCapKey, kScoreCap2);
  model.logit_cap = model.keys.non_negative(kLogitCapKey, kLogitCap2);
  model.note_unfollowed(kScoreCapKey, model.score_cap == 0);
  model.note_unfollowed(kLogitCapKey, model.logit_cap == 0);
  model.read_rope();
  if (model.keys.has("rope.freq_base_swa"))
    model.window_rope = model.scaled_rope(model.keys.positive("rope.freq_base_swa", 0));
}

void read_keys3(Hyperparameters& model) {
  model.read_windows(kWindows3);
  read_score_scale(model, 62);
  model.logit_cap = model.keys.non_negative(kLogitCapKey, 0);
  model.read_rope();
  model.read_unscaled_window_rope(model.rotated);
}

template <int kVersion>
Value forward(Decoder& model) {
  Value x = model.embed() * std::sqrt(model.settings().width);
  for (const DecoderBlock& block : model.blocks()) {
    AttentionHeads heads = block.qkv(block.rms_norm(x, "attn_norm"));
    if (kVersion == 3) heads = block.rms_norm_heads(heads);
    heads = block.rope(heads);
    x = block.kept(x);
    x = x + block.rms_norm(block.attention(heads), "post_attention_norm");
    x = x + block.rms_norm(block.gated_mlp(block.rms_norm(x, "ffn_norm")), "post_ffw_norm");
  }
  return model.logits(model.rms_norm(x, "output_norm"));
}

}  // namespace

std::vector<Family> describe() {
  const Family gemma2{
      .architecture = "gemma2",
      .model_types = {{"gemma2", defaults(256000, 8192), read_gemma2}},
      .spelling = {.activation = "hidden_activation"},
      .config_keys =
          "query_pre_attn_scalar attn_logit_softcapping final_logit_softcapping use_bidirectional_attention "
          "sliding_window_pattern rope_local_base_freq",
      .gguf_keys = "attn_logit_softcapping final_logit_softcapping rope.freq_base_swa",
      .activation = "gelu_tanh",
      .folder = {.names = std::string(kNormNames) + kUsualTensorNames, .to_gguf = add_one_to_gains},
      .read_keys = read_keys2,
      .forward = forward<2>};
  Family gemma3 = gemma2;
  gemma3.architecture = "gemma3";
  gemma3.model_types = {
      {.name = "gemma3", .defaults = defaults(262208, 131072), .read = read_gemma3, .has_text_config = true},
      {"gemma3_text", defaults(262208, 131072), read_gemma3_text}};
  gemma3.folder.skipped = "vision_tower. multi_modal_projector.";
  gemma3.read_keys = read_keys3;
  gemma3.forward = forward<3>;
  return {gemma2, gemma3};
}

}  // namespace planish::importer::models::gemma
