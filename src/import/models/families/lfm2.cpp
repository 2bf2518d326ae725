// LFM2, most of whose layers have a gated short convolution in the place of attention, with or without experts.
#include "family_files.h"
#include "import/models/rows.h"
#include "ir/graph/ranking.h"

namespace planish::importer::models::lfm2 {
namespace {

constexpr ConfigDefaults defaults(std::int64_t width, std::int64_t hidden) {
  return {.vocabulary = 65536,
          .width = width,
          .hidden = hidden,
          .layers = 32,
          .heads = 32,
          .kv_heads = 8,
          .context = 128000,
          .is_tied = true};
}

constexpr const char* kTapsKey = "shortconv.l_cache";
constexpr const char* kDenseKey = "leading_dense_block_count";
constexpr const char* kRenormalizeKey = "expert_weights_norm";
constexpr const char* kExpertScaleKey = "expert_weights_scale";
/// The value of expert_gating_func.
constexpr std::int64_t kSigmoidGating = 2;

/// GGUF has the last norm under the name that other families give to a first one.
constexpr const char* kNames =
    "token_embd=embed_tokens token_embd_norm=embedding_norm output=lm_head attn_norm=operator_norm "
    "attn_q=self_attn.q_proj attn_k=self_attn.k_proj attn_v=self_attn.v_proj attn_q_norm=self_attn.q_layernorm "
    "attn_k_norm=self_attn.k_layernorm attn_output=self_attn.out_proj shortconv.conv=conv.conv "
    "shortconv.in_proj=conv.in_proj shortconv.out_proj=conv.out_proj ffn_norm=ffn_norm ffn_gate=feed_forward.w1 "
    "ffn_up=feed_forward.w3 ffn_down=feed_forward.w2 ffn_gate=feed_forward.gate_proj ffn_up=feed_forward.up_proj "
    "ffn_down=feed_forward.down_proj ffn_gate_inp=feed_forward.gate";

void read_layers(ConfigReader& config) {
  ConfigKeys& keys = config.keys;
  config.read_rope({.base = 1e6});
  if (keys.has("tie_embedding")) config.expected.is_tied = config.deciding_flag("tie_embedding", true);
  if (config.deciding_flag("conv_bias", false)) config.allow_biases("shortconv.*");
  config.out.count(kTapsKey, config.deciding_count("conv_L_cache", 3));
  const std::vector<char> convolves = config.find_layers("conv", [&](std::int64_t layer) {
    return !keys.value("full_attn_idxs").is_null() && std::ranges::count(keys.counts("full_attn_idxs"), layer) == 0;
  });
  if (keys.value("layer_types").is_null())
    config.expected.deciding_keys.emplace_back("full_attn_idxs and no layer_types");
  Extents kv_heads;
  for (const char each : convolves) kv_heads.push_back(each != 0 ? 0 : config.kv_heads);
  config.out.counts("attention.head_count_kv", kv_heads);
}

void read_dense(ConfigReader& config) {
  read_layers(config);
  if (!config.deciding_flag("block_auto_adjust_ff_dim", true)) return;
  std::int64_t hidden = 2 * config.hidden / 3;
  const std::string key = "block_ffn_dim_multiplier";
  if (const double factor = config.keys.positive_or_off(key, 1); factor > 0) {
    config.expected.deciding_keys.push_back(fmt::format("{} {}", key, factor));
    const double length = static_cast<double>(hidden) * factor;
    if (length > INT32_MAX / 2) config.keys.refuse(key, "a smaller factor");
    const std::int64_t multiple = config.deciding_count("block_multiple_of", 256);
    hidden = ceil_div(static_cast<std::int64_t>(length), multiple) * multiple;
  }
  config.out.count("feed_forward_length", hidden);
}

void read_with_experts(ConfigReader& config) {
  read_layers(config);
  config.read_experts({.count = 32, .used = 4, .hidden_key = "moe_intermediate_size", .hidden = 1792});
  const std::int64_t dense = config.deciding_count("num_dense_layers", 2, 0);
  config.out.count(kDenseKey, dense);
  config.out.count("expert_gating_func", kSigmoidGating);
  if (!config.keys.flag("norm_topk_prob", true)) config.out.flag(kRenormalizeKey, false);
  if (const double scale = config.keys.positive("routed_scaling_factor", 1); scale != 1)
    config.out.real(kExpertScaleKey, scale);
  if (!config.deciding_flag("use_expert_bias", true)) return;
  config.allow_biases("exp_probs_b");
  for (std::int64_t layer = dense; layer < config.layers; ++layer)
    config.expected.in_layers[fmt::format("blk.{}.exp_probs_b.bias", layer)] = true;
}

void read_keys(Hyperparameters& model) {
  model.read_windows({});
  model.read_rope();
}

void read_keys_with_experts(Hyperparameters& model) {
  read_keys(model);
  model.read_experts(model.hidden[0]);
  if (model.keys.count("expert_gating_func") != kSigmoidGating)
    model.keys.refuse("expert_gating_func", "2, for a sigmoid");
  model.note_unfollowed(kRenormalizeKey, !model.keys.flag(kRenormalizeKey, true));
  model.note_unfollowed(kExpertScaleKey, model.keys.positive(kExpertScaleKey, 1) != 1);
}

/// Gives the `kept` rows.
Value short_convolution(const DecoderBlock& block, Value x) {
  const std::int64_t width = block.settings().width;
  const Value all = block.apply(block.linear("shortconv.in_proj", 3 * width, width), x);
  const auto third = [&](std::int64_t number) { return ops::slice(all, 1, number * width, width); };
  const Value mixed = block.convolve("shortconv.conv", third(0) * third(2), block.settings().keys.count(kTapsKey));
  return block.apply(block.linear("shortconv.out_proj", width, width), block.kept(mixed * third(1)));
}

/// Each expert has a sigmoid of its own. A bias changes which are chosen, but not their weights.
layers::ExpertRouting route(const DecoderBlock& block, Value x) {
  Hyperparameters& model = block.settings();
  const Value scores = ops::sigmoid(block.router_logits(x));
  const Value ranked =
      block.has("exp_probs_b", ".bias") ? scores + block.floats("exp_probs_b", {model.experts}, ".bias") : scores;
  const Value experts = ops::top_k(-ranked, 1, model.experts_used, false);
  Value weights = ops::take(scores, experts, 1);
  if (model.keys.flag(kRenormalizeKey, true)) weights = weights / (ops::sum(weights, {1}) + 1e-6);
  return {experts, weights * model.keys.positive(kExpertScaleKey, 1)};
}

Value forward(Decoder& model) {
  Hyperparameters& settings = model.settings();
  const std::int64_t dense = settings.experts > 0 ? settings.keys.count(kDenseKey, 0, 0) : settings.layers;
  Value x = model.embed();
  for (const DecoderBlock& block : model.blocks()) {
    Value normed = block.rms_norm(x, "attn_norm");
    if (settings.kv_heads[block.index()] == 0) {
      x = block.kept(x);
      x = x + short_convolution(block, normed);
    } else {
      x = block.add_attention(x, block.rope(block.rms_norm_heads(block.qkv(normed))));
    }
    normed = block.rms_norm(x, "ffn_norm");
    x = x + (block.index() < dense ? block.gated_mlp(normed) : block.experts(normed, route(block, normed)));
  }
  return model.logits(model.rms_norm(x, "token_embd_norm"));
}

}  // namespace

std::vector<Family> describe() {
  const Family dense{
      .architecture = "lfm2",
      .model_types = {{"lfm2", defaults(2560, 12288), read_dense}},
      .spelling = {.hidden = "block_ff_dim intermediate_size", .epsilon = "norm_eps", .activation = ""},
      .config_keys =
          "tie_embedding conv_bias conv_L_cache full_attn_idxs block_auto_adjust_ff_dim "
          "block_ffn_dim_multiplier block_multiple_of num_dense_layers routed_scaling_factor use_expert_bias "
          // Left in published checkpoints by the code that trained them.
          "block_dim block_mlp_init_scale block_norm_eps block_out_init_scale block_use_swiglu "
          "block_use_xavier_init conv_dim conv_dim_out conv_use_xavier_init num_heads use_pos_enc theta",
      .gguf_keys = kTapsKey,
      .folder = {.names = kNames, .to_gguf = flatten_taps},
      .read_keys = read_keys,
      .forward = forward};
  Family with_experts = dense;
  with_experts.architecture = "lfm2moe";
  with_experts.model_types = {{"lfm2_moe", defaults(2048, 7168), read_with_experts}};
  with_experts.spelling.hidden = "intermediate_size";
  with_experts.gguf_keys = "expert_count expert_used_count leading_dense_block_count expert_weights_scale";
  with_experts.folder.names += expert_names("feed_forward", "w1", "w3", "w2");
  with_experts.folder.whole_names = "exp_probs_b.bias=feed_forward.expert_bias";
  with_experts.folder.split = split_gates;
  with_experts.read_keys = read_keys_with_experts;
  return {dense, with_experts};
}

}  // namespace planish::importer::models::lfm2
