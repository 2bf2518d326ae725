// The text model of Gemma 4. Its layers of full attention have longer heads, its last layers may read earlier ones' KV
// caches, each layer may take an embedding of its own, and experts may run beside each MLP.
#include <charconv>
#include <cmath>

#include "family_files.h"
#include "import/models/rows.h"
#include "ir/layers/norms.h"

namespace planish::importer::models::gemma4 {
namespace {

constexpr ConfigDefaults defaults(std::int64_t context) {
  return {.vocabulary = 262144,
          .width = 2304,
          .hidden = 9216,
          .layers = 30,
          .heads = 8,
          .kv_heads = 4,
          .head_length = 256,
          .context = context,
          .epsilon = 1e-6,
          .is_tied = true};
}

constexpr WindowDefaults kWindows{.period = 6};
constexpr const char* kUsualRope =
    R"({"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}})";
constexpr const char* kLogitCapKey = "final_logit_softcapping";
constexpr const char* kSharedKey = "attention.shared_kv_layers";
constexpr const char* kLayerInputKey = "embedding_length_per_layer_input";

constexpr const char* kNames =
    "post_attention_norm=post_attention_layernorm ffn_norm=pre_feedforward_layernorm "
    "post_ffw_norm=post_feedforward_layernorm per_layer_token_embd=embed_tokens_per_layer "
    "per_layer_model_proj=per_layer_model_projection per_layer_proj_norm=per_layer_projection_norm "
    "inp_gate=per_layer_input_gate proj=per_layer_projection post_norm=post_per_layer_input_norm "
    "ffn_gate_inp=router.proj pre_ffw_norm_2=pre_feedforward_layernorm_2 post_ffw_norm_1=post_feedforward_layernorm_1 "
    "post_ffw_norm_2=post_feedforward_layernorm_2 ffn_gate_up_exps=experts.gate_up_proj "
    "ffn_down_exps=experts.down_proj ffn_gate.*=experts.*.gate_proj ffn_up.*=experts.*.up_proj "
    "ffn_down.*=experts.*.down_proj ffn_gate_exps=experts.switch_glu.gate_proj "
    "ffn_up_exps=experts.switch_glu.up_proj ffn_down_exps=experts.switch_glu.down_proj ";
constexpr const char* kWholeNames =
    "layer_output_scale.weight=layer_scalar ffn_gate_inp.scale=router.scale "
    "ffn_down_exps.scale=router.per_expert_scale";

/// True if each layer from `first_sharing` on has an earlier one of its type, whose cache it can read.
template <class Types>
bool has_caches_to_share(const Types& types, std::int64_t first_sharing) {
  return first_sharing > 0 && std::all_of(types.begin() + first_sharing, types.end(), [&](auto type) {
           return std::count(types.begin(), types.begin() + first_sharing, type) > 0;
         });
}

struct HeadSizes {
  std::int64_t length;
  std::int64_t kv_heads;

  bool operator==(const HeadSizes&) const = default;
};

/// Published files have two keys for the layers of full attention, where transformers saves each layer's own settings.
HeadSizes read_full_heads(ConfigReader& config, const std::vector<char>& slides, bool keys_are_values) {
  ConfigKeys& keys = config.keys;
  if (!keys.has("per_layer_config")) {
    return {config.deciding_count("global_head_dim", 512),
            config.deciding_count(keys_are_values ? "num_global_key_value_heads" : "", config.kv_heads)};
  }
  config.expected.deciding_keys.emplace_back("per_layer_config");
  const HeadSizes usual{config.head_length, config.kv_heads};
  std::vector<HeadSizes> sizes(config.layers, usual);
  ConfigKeys all = keys.nested("per_layer_config");
  for (const std::string& name : all.names()) {
    std::int64_t layer = -1;
    if (*std::from_chars(name.data(), name.data() + name.size(), layer).ptr != '\0' || layer < 0 ||
        layer >= config.layers)
      all.refuse(name, "the number of one of num_hidden_layers as the key");
    ConfigKeys own = all.nested(name);
    sizes[layer] = {own.count("head_dim", usual.length), own.count("num_key_value_heads", usual.kv_heads)};
    own.refuse_unread("");
  }
  for (std::int64_t layer = 0; layer < config.layers; ++layer) {
    if (sizes[layer] != (slides[layer] != 0 ? usual : sizes.back()))
      keys.refuse("per_layer_config",
                  "the same for each layer whose layer_types is full_attention, and nothing for the others");
  }
  return sizes.back();
}

void read_heads(ConfigReader& config, const std::vector<char>& slides, std::int64_t first_sharing) {
  const bool keys_are_values = config.deciding_flag("attention_k_eq_v", false);
  const HeadSizes full = read_full_heads(config, slides, keys_are_values);
  const auto key = [&](const char* own) { return config.keys.has("per_layer_config") ? "per_layer_config" : own; };
  if (full.length > kLongestHead)
    config.keys.refuse(key("global_head_dim"), fmt::format("heads of at most {}", kLongestHead));
  if (config.heads % full.kv_heads != 0)
    config.keys.refuse(key("num_global_key_value_heads"), "a number of heads that divides num_attention_heads");
  Extents kv_heads;
  for (std::int64_t layer = 0; layer < config.layers; ++layer) {
    kv_heads.push_back(slides[layer] != 0 ? config.kv_heads : full.kv_heads);
    if (layer < first_sharing)
      config.expected.in_layers[fmt::format("blk.{}.attn_v.weight", layer)] = slides[layer] != 0 || !keys_are_values;
  }
  config.out.counts("attention.head_count_kv", kv_heads);
  for (const char* name : {"attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa"})
    config.out.count(name, config.head_length);
  config.head_length = full.length;
  config.out.count("attention.key_length", full.length);
  config.out.count("attention.value_length", full.length);
}

void read_layers(ConfigReader& config, std::int64_t usual_window) {
  ConfigKeys& keys = config.keys;
  if (keys.text("use_bidirectional_attention", "vision") != "vision")
    keys.refuse("use_bidirectional_attention", "vision or null, as attention in both directions cannot be run");
  std::vector<char> slides = config.find_layers(
      "sliding_attention", [](std::int64_t layer) { return slides_in_period(layer, kWindows.period); });
  slides.back() = 0;  // transformers sees to this too.
  config.out.flags("attention.sliding_window_pattern", slides);
  config.out.count("attention.sliding_window", keys.count("sliding_window", usual_window));
  const std::int64_t shared = config.deciding_count("num_kv_shared_layers", 0, 0);
  if (!has_caches_to_share(slides, config.layers - shared))
    keys.refuse("num_kv_shared_layers",
                "so few of num_hidden_layers that each of the layer_types comes before them too");
  config.out.count(kSharedKey, shared);
  if (config.deciding_flag("use_double_wide_mlp", false)) {
    Extents hidden(config.layers, config.hidden);
    std::fill(hidden.end() - shared, hidden.end(), 2 * config.hidden);
    config.out.counts("feed_forward_length", hidden);
  }
  read_heads(config, slides, config.layers - shared);
  keys.require("rope_scaling", nullptr, "one scaling for both types of layer");
  keys.supply("rope_parameters", kUsualRope);
  config.read_rope_by_layer_type(1e6, kUsualRopeBase);
  if (config.deciding_flag("attention_bias", false)) config.allow_biases(kAttentionLayers);
  config.out.real(kLogitCapKey, keys.positive_or_off(kLogitCapKey));
  config.expected.present = "layer_output_scale";
}

void read_config(ConfigReader& config) {
  read_layers(config, 512);
  const std::int64_t length = config.deciding_count("hidden_size_per_layer_input", 256, 0);
  config.out.count(kLayerInputKey, length);
  if (length > 0) config.deciding_count("vocab_size_per_layer_input", 262144);
  if (!config.deciding_flag("enable_moe_block", false)) return;
  config.read_experts({.used_key = "top_k_experts", .hidden_key = "moe_intermediate_size"});
  for (std::int64_t layer = 0; layer < config.layers; ++layer)
    config.expected.in_layers[fmt::format("blk.{}.ffn_down_exps.scale", layer)] = true;
}

/// The models without a vision tower have neither experts nor embeddings for each layer.
void read_unified(ConfigReader& config) {
  read_layers(config, 1024);
  config.out.count(kLayerInputKey, 0);
}

void read_keys(Hyperparameters& model) {
  GgufKeys& keys = model.keys;
  model.read_windows(kWindows);
  model.read_experts(model.hidden[0]);
  model.score_scale = 1;
  model.logit_cap = keys.non_negative(kLogitCapKey, 0);
  model.window_head_length = keys.count("attention.key_length_swa", model.key_length);
  if (model.window_head_length > kLongestHead)
    keys.refuse("attention.key_length_swa", fmt::format("at most {}", kLongestHead));
  if (keys.count("attention.value_length_swa", model.window_head_length) != model.window_head_length)
    keys.refuse("attention.value_length_swa", "the length of the keys");
  if (model.value_length != model.key_length) keys.refuse("attention.value_length", "the length of the keys");
  model.read_rope();
  const std::int64_t rotated = keys.count("rope.dimension_count_swa", model.window_head_length);
  if (rotated % 2 != 0 || rotated > model.window_head_length)
    keys.refuse("rope.dimension_count_swa", fmt::format("an even number up to {}", model.window_head_length));
  model.read_unscaled_window_rope(rotated);
  model.sharing_layers = keys.count(kSharedKey, 0, 0);
  const std::int64_t first = model.layers - model.sharing_layers;
  if (!has_caches_to_share(model.windows, first))
    keys.refuse(kSharedKey, "so few that each type of layer comes before them too");
  // llama.cpp takes the two layers before those to be one with a window, and then one without.
  model.note_unfollowed(kSharedKey, model.sharing_layers > 0 &&
                                        (first < 2 || model.windows[first - 2] == 0 || model.windows[first - 1] > 0));
}

Value unit_rms(const Weights& weights, Value x) {
  return layers::normalize(x, {x.rank() - 1}, weights.settings().epsilon, false).value;
}

/// f32[rows, layers, length]: what each layer is told of the token. Empty if the model has no such embeddings.
Value layer_inputs(Decoder& model, Value embedded) {
  Hyperparameters& sizes = model.settings();
  const std::int64_t length = sizes.keys.count(kLayerInputKey, 0, 0);
  if (length == 0) return {};
  const Shape shape{embedded.dim(0), sizes.layers, length};
  const Value table = model.stored("per_layer_token_embd", {sizes.vocabulary, sizes.layers * length});
  const Value own = ops::reshape(ops::gather(ops::StoredWeights{table}, model.tokens()), shape) * std::sqrt(length);
  const Value projected =
      model.apply(model.linear("per_layer_model_proj", sizes.layers * length, sizes.width), embedded);
  const Value normed = model.rms_norm(ops::reshape(projected / std::sqrt(sizes.width), shape), "per_layer_proj_norm");
  return (normed + own) * std::sqrt(0.5);
}

AttentionHeads heads_of(const DecoderBlock& block, Value x) {
  if (block.shares_cache()) {
    // Published checkpoints still have these.
    for (const char* name : {"attn_k", "attn_v", "attn_k_norm"}) block.pass_over(name);
    return block.rope(block.rms_norm_heads(block.qkv(x, {.parts = 1})));
  }
  const bool has_values = block.has("attn_v") || block.has("attn_qkv");
  AttentionHeads heads = block.qkv(x, {.parts = has_values ? 3 : 2});
  heads.values = unit_rms(block, has_values ? heads.values : heads.keys);
  return block.rope(block.rms_norm_heads(heads));
}

Value feed_forward(const DecoderBlock& block, Value x) {
  const Hyperparameters& model = block.settings();
  const Value dense = block.gated_mlp(block.rms_norm(x, "ffn_norm"));
  if (model.experts == 0) return dense;
  const Value gains = block.floats("ffn_gate_inp", {model.width}, ".scale") / std::sqrt(model.width);
  const Value logits = block.router_logits(unit_rms(block, x) * gains);
  const layers::ExpertRouting routing = layers::route_top_k(logits, model.experts_used);
  const Value sparse = block.rms_norm(block.experts(block.rms_norm(x, "pre_ffw_norm_2"), routing), "post_ffw_norm_2");
  return sparse + block.rms_norm(dense, "post_ffw_norm_1");
}

Value layer_input_branch(const DecoderBlock& block, Value x, Value input) {
  const std::int64_t width = block.settings().width;
  const std::int64_t length = input.dim(1).constant();
  const Value gated = block.activate(block.apply(block.linear("inp_gate", length, width), x)) * input;
  return block.rms_norm(block.apply(block.linear("proj", width, length), gated), "post_norm");
}

Value forward(Decoder& model) {
  Value x = model.embed() * std::sqrt(model.settings().width);
  Value inputs = layer_inputs(model, x);
  const std::vector<DecoderBlock> blocks = model.blocks();
  const bool scales =
      std::ranges::any_of(blocks, [](const DecoderBlock& block) { return block.has("layer_output_scale"); });
  for (const DecoderBlock& block : blocks) {
    const AttentionHeads heads = heads_of(block, block.rms_norm(x, "attn_norm"));
    x = block.kept(x);
    x = x + block.rms_norm(block.attention(heads), "post_attention_norm");
    x = x + block.rms_norm(feed_forward(block, x), "post_ffw_norm");
    if (inputs) {
      inputs = block.kept(inputs);
      x = x + layer_input_branch(block, x, ops::pick(inputs, 1, block.index()));
    }
    if (scales) x = x * block.floats("layer_output_scale", {1});
  }
  return model.logits(model.rms_norm(x, "output_norm"));
}

}  // namespace

std::vector<Family> describe() {
  return {{.architecture = "gemma4",
           .model_types =
               {{.name = "gemma4", .defaults = defaults(131072), .read = read_config, .has_text_config = true},
                {"gemma4_text", defaults(131072), read_config},
                {.name = "gemma4_unified", .defaults = defaults(262144), .read = read_unified, .has_text_config = true},
                {"gemma4_unified_text", defaults(262144), read_unified}},
           .spelling = {.activation = "hidden_activation"},
           .config_keys = "global_head_dim num_global_key_value_heads attention_k_eq_v num_kv_shared_layers "
                          "use_double_wide_mlp hidden_size_per_layer_input vocab_size_per_layer_input enable_moe_block "
                          "top_k_experts expert_intermediate_size vision_soft_tokens_per_image",
           .gguf_keys = "expert_count expert_used_count attention.shared_kv_layers embedding_length_per_layer_input "
                        "attention.key_length_swa attention.value_length_swa rope.dimension_count_swa",
           .activation = "gelu_tanh",
           .folder = {.names = std::string(kNames) + kUsualTensorNames,
                      .whole_names = kWholeNames,
                      .skipped = "vision_tower. audio_tower. embed_vision. embed_audio. vision_embedder.",
                      .split = split_gates},
           .read_keys = read_keys,
           .forward = forward}};
}

}  // namespace planish::importer::models::gemma4
