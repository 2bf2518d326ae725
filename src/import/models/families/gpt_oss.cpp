// gpt-oss: experts with biases and a clamped SwiGLU, and attention with sinks.
#include "family_files.h"
#include "import/models/rows.h"
#include "ir/layers/activations.h"

namespace planish::importer::models::gpt_oss {
namespace {

constexpr ConfigDefaults kDefaults{.vocabulary = 201088,
                                   .width = 2880,
                                   .hidden = 2880,
                                   .layers = 36,
                                   .heads = 64,
                                   .kv_heads = 8,
                                   .head_length = 64,
                                   .context = 131072};
constexpr WindowDefaults kWindows{.period = 2};
constexpr const char* kUsualRope =
    R"({"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096})";

/// GGUF has no keys for these two, which llama.cpp fixes.
constexpr const char* kAlphaKey = "planish.swiglu_alpha";
constexpr const char* kLimitKey = "planish.swiglu_limit";
constexpr double kUsualAlpha = 1.702;
constexpr double kUsualLimit = 7;

/// transformers' stacks get stems of their own until `split_experts` has seen to them. MLX's are as in GGUF.
constexpr const char* kNames =
    "post_attention_norm=post_attention_layernorm ffn_gate_inp=mlp.router raw_gate_up=mlp.experts.gate_up_proj "
    "ffn_gate_exps=mlp.experts.gate_proj ffn_up_exps=mlp.experts.up_proj ffn_down_exps=mlp.experts.down_proj ";
constexpr const char* kWholeNames =
    "attn_sinks.weight=self_attn.sinks raw_gate_up.bias=mlp.experts.gate_up_proj_bias "
    "raw_down.weight=mlp.experts.down_proj ffn_down_exps.bias=mlp.experts.down_proj_bias";

void read_config(ConfigReader& config) {
  ConfigKeys& keys = config.keys;
  keys.supply("rope_parameters", kUsualRope);
  config.read_rope({.base = 150000});
  const auto slides = [](std::int64_t layer) { return slides_in_period(layer, kWindows.period); };
  config.read_layer_types(config.read_window(128), slides, kWindows);
  if (config.deciding_flag("attention_bias", true)) config.allow_biases(kAttentionLayers);
  config.read_experts({.count_key = "num_experts num_local_experts", .count = 128, .used = 4});
  config.out.count("expert_feed_forward_length", config.hidden);
  if (const double alpha = keys.positive("swiglu_alpha", kUsualAlpha); alpha != kUsualAlpha)
    config.out.real(kAlphaKey, alpha);
  if (const double limit = keys.positive("swiglu_limit", kUsualLimit); limit != kUsualLimit)
    config.out.real(kLimitKey, limit);
}

/// In transformers, an expert's matrix of floats is [inputs, outputs], and the gate's outputs alternate with the
/// others.
std::vector<io::LazyTensor> split_experts(const io::LazyTensor& tensor, const io::Settings& /*keys*/) {
  const std::string stem = stem_of(tensor.name());
  const bool is_bias = tensor.name().ends_with(".bias");
  if (!stem.starts_with("raw_") || tensor.shape().size() != (is_bias ? 2U : 3U)) return {tensor};
  const io::LazyTensor stack = is_bias || is_quantized(tensor.dtype()) ? tensor : transposed(tensor);
  if (stem == "raw_down") return {with_stem(stack, "ffn_down_exps")};
  const std::int64_t outputs = stack.shape()[1];
  return {with_stem(with_expert_rows(stack, row_range(0, (outputs + 1) / 2, 2)), "ffn_gate_exps"),
          with_stem(with_expert_rows(stack, row_range(1, outputs / 2, 2)), "ffn_up_exps")};
}

void read_keys(Hyperparameters& model) {
  model.read_windows(kWindows);
  model.read_experts(model.hidden[0]);
  if (model.experts == 0) model.keys.refuse("expert_count", "at least 1");
  model.truncates_yarn = false;  // The model was trained so, but llama.cpp's converter leaves the key out.
  model.read_rope();
  if (model.keys.has("rope.freq_base_swa"))
    model.window_rope = model.scaled_rope(model.keys.positive("rope.freq_base_swa", 0));
  model.note_unfollowed(kAlphaKey);
  model.note_unfollowed(kLimitKey);
}

Value experts(const DecoderBlock& block, Value x) {
  Hyperparameters& model = block.settings();
  const double alpha = model.keys.positive(kAlphaKey, kUsualAlpha);
  const double limit = model.keys.positive(kLimitKey, kUsualLimit);
  const layers::ExpertRouting routing = layers::route_top_k(block.router_logits(x), model.experts_used);
  const ExpertLayers chosen = block.expert_layers(routing);
  const auto up = [&](Value y) { return ops::clamp(chosen.up(y), -limit, limit) + 1; };
  const auto activate = [&](Value y) { return layers::swish(ops::minimum(y, ops::scalar_like(y, limit)), alpha); };
  return layers::mix_experts(x, routing,
                             [&](Value y) { return layers::gated_mlp(y, chosen.gate, up, chosen.down, activate); });
}

Value forward(Decoder& model) {
  Value x = model.embed();
  for (const DecoderBlock& block : model.blocks()) {
    const AttentionHeads heads = block.rope(block.qkv(block.rms_norm(x, "attn_norm")));
    x = block.add_attention(x, heads, block.floats("attn_sinks", {model.settings().heads}));
    x = x + experts(block, block.rms_norm(x, "post_attention_norm"));
  }
  return model.logits(model.rms_norm(x, "output_norm"));
}

}  // namespace

std::vector<Family> describe() {
  return {{.architecture = "gpt-oss",
           .model_types = {{"gpt_oss", kDefaults, read_config}},
           .spelling = {.activation = ""},
           .config_keys = "swiglu_alpha swiglu_limit experts_per_token initial_context_length",
           .gguf_keys = "expert_count expert_used_count planish.swiglu_alpha planish.swiglu_limit",
           .biases = "ffn_gate_inp ffn_gate_exps ffn_up_exps ffn_down_exps",
           .folder = {.names = std::string(kNames) + kUsualTensorNames,
                      .whole_names = kWholeNames,
                      .has_transposed_stacks = true,
                      .split = split_experts},
           .read_keys = read_keys,
           .forward = forward}};
}

}  // namespace planish::importer::models::gpt_oss
