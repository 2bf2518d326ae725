// Ministral 3, whose queries grow with their position, and the text model of Mistral Small 3.
#include "family_files.h"
#include "import/models/rows.h"

namespace planish::importer::models::mistral3 {
namespace {

constexpr ConfigDefaults kMinistral3{.vocabulary = 131072,
                                     .width = 4096,
                                     .hidden = 14336,
                                     .layers = 34,
                                     .heads = 32,
                                     .kv_heads = 8,
                                     .head_length = 128,
                                     .context = 262144};
constexpr ConfigDefaults kPlain{.vocabulary = 32000,
                                .width = 4096,
                                .hidden = 14336,
                                .layers = 32,
                                .heads = 32,
                                .kv_heads = 8,
                                .context = 131072,
                                .epsilon = 1e-6};

constexpr const char* kUsualRope = R"({"type": "yarn", "rope_theta": 1e6, "factor": 16, "mscale": 1,
    "mscale_all_dim": 1, "original_max_position_embeddings": 16384, "llama_4_scaling_beta": 0.1})";
constexpr const char* kGrowthKey = "llama_4_scaling_beta";
constexpr const char* kTemperatureKey = "attention.temperature_scale";
constexpr const char* kOriginalKey = "rope.scaling.original_context_length";

/// The class that also sees pictures ties its embeddings by default.
constexpr ConfigDefaults tied(ConfigDefaults defaults) {
  defaults.is_tied = true;
  return defaults;
}

void read_window(ConfigReader& config, std::int64_t if_absent) {
  if (const std::int64_t window = config.read_window(if_absent); window > 0)
    config.out.count("attention.sliding_window", window);
}

void read_plain(ConfigReader& config) {
  config.read_rope();
  read_window(config, 4096);
}

void read_ministral3(ConfigReader& config) {
  config.keys.supply("rope_parameters", kUsualRope);
  config.read_rope({.own_keys = fmt::format("{} max_position_embeddings", kGrowthKey)});
  ConfigKeys rope = config.rope_settings();
  config.out.real(kTemperatureKey, rope.positive_or_off(kGrowthKey));
  if (!config.out.has(kOriginalKey))
    config.out.count(kOriginalKey, rope.count("original_max_position_embeddings", config.context));
  read_window(config, 0);
}

void read_keys(Hyperparameters& model) {
  model.read_windows();
  model.read_rope(layers::RopePairing::interleaved);
}

/// f32[rows, 1, 1]: a factor that takes a step up at each multiple of the original context. Empty if there is none.
Value query_factors(Decoder& model) {
  GgufKeys& keys = model.settings().keys;
  const double growth = keys.non_negative(kTemperatureKey, 0);
  if (growth == 0) return {};
  const auto original = static_cast<double>(keys.count(kOriginalKey, keys.count("context_length")));
  const Value steps = ops::cast(model.positions() / original, ElementType::f32);
  return ops::along(ops::log(steps + 1) * growth + 1, 0, 3);
}

Value forward(Decoder& model) {
  Value x = model.embed();
  const Value factors = query_factors(model);
  for (const DecoderBlock& block : model.blocks()) {
    AttentionHeads heads = block.rope(block.qkv(block.rms_norm(x, "attn_norm")));
    if (factors) heads.queries = heads.queries * factors;
    x = block.add_attention(x, heads);
    x = x + block.gated_mlp(block.rms_norm(x, "ffn_norm"));
  }
  return model.logits(model.rms_norm(x, "output_norm"));
}

}  // namespace

std::vector<Family> describe() {
  return {{.architecture = "mistral3",
           .model_types = {{"ministral3", kMinistral3, read_ministral3},
                           {.name = "mistral3",
                            .defaults = tied(kPlain),
                            .read = read_plain,
                            .has_text_config = true,
                            .text_type = "mistral"},
                           {.name = "mistral3",
                            .defaults = tied(kMinistral3),
                            .read = read_ministral3,
                            .has_text_config = true,
                            .text_type = "ministral3"}},
           .config_keys = "multimodal_projector_bias projector_hidden_act spatial_merge_size vision_feature_layer",
           .gguf_keys = "attention.temperature_scale rope.scaling.yarn_beta_fast rope.scaling.yarn_beta_slow "
                        "rope.scaling.yarn_log_multiplier",
           .folder = {.names = kUsualTensorNames,
                      .skipped = "vision_tower. multi_modal_projector.",
                      .to_gguf = interleave_pairs},
           .read_keys = read_keys,
           .forward = forward}};
}

}  // namespace planish::importer::models::mistral3
