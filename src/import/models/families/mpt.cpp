// MPT, which has ALiBi for positions, and may clamp its queries, keys and values.
#include "family_files.h"

namespace planish::importer::models::mpt {
namespace {

constexpr ConfigSpelling kSpelling{.width = "hidden_size d_model",
                                   .hidden = "",
                                   .layers = "num_hidden_layers n_layers",
                                   .heads = "num_attention_heads n_heads",
                                   .kv_heads = "",
                                   .head_length = "",
                                   .context = "max_seq_len",
                                   .epsilon = "layer_norm_epsilon",
                                   .activation = ""};
constexpr ConfigDefaults kDefaults{.vocabulary = 50368, .width = 2048, .layers = 24, .heads = 16, .is_tied = true};
constexpr double kAlibiBias = 8;

constexpr const char* kNames =
    "token_embd=wte output_norm=norm_f output=lm_head attn_norm=norm_1 attn_qkv=attn.Wqkv attn_output=attn.out_proj "
    "ffn_norm=norm_2 ffn_up=ffn.up_proj ffn_down=ffn.down_proj";

/// MosaicML's checkpoints name their own code, which follows keys that the class in transformers ignores.
void read_mosaic_keys(ConfigReader& config, ConfigKeys& attention) {
  ConfigKeys& keys = config.keys;
  config.out.count("feed_forward_length", config.deciding_count("expansion_ratio", 4) * config.width);
  config.out.real("attention.max_alibi_bias", attention.positive("alibi_bias_max", kAlibiBias));
  attention.require("alibi", true, "an MPT with other positions");
  attention.require("rope", false, "an MPT with other positions");
  attention.require("sliding_window_size", -1, "an MPT with a window");
  keys.require("logit_scale", 1, "an MPT that scales its logits");
  if (!keys.text("norm_type", "layernorm").ends_with("layernorm")) keys.refuse("norm_type", "a layernorm");
  ConfigKeys mlp = keys.nested("ffn_config");
  mlp.require("ffn_type", "mptmlp", "an MPT with another feed-forward network");
  mlp.refuse_unread("fc_type");
  if (!config.deciding_flag("no_bias", false)) config.allow_biases("*_norm attn_qkv attn_output ffn_up ffn_down");
}

void read_config(ConfigReader& config) {
  ConfigKeys attention = config.keys.nested("attn_config");
  config.out.real("attention.max_alibi_bias", kAlibiBias);
  if (config.keys.value("auto_map").contains("AutoModelForCausalLM")) read_mosaic_keys(config, attention);
  if (const double limit = attention.positive_or_off("clip_qkv"); limit > 0)
    config.out.real("attention.clamp_kqv", limit);
  if (const double scale = attention.positive("softmax_scale", 0); scale > 0) config.out.real("attention.scale", scale);
  // Other kinds of attention, and norms of queries and keys, show in the tensors.
  attention.refuse_unread(
      "alibi_bias_max attn_type attn_impl attn_uses_sequence_id prefix_lm qk_ln qk_gn kv_n_heads "
      "fused_qkv rope rope_* " +
      harmless_config_keys());
}

void read_keys(Hyperparameters& model) {
  model.read_score_scale();
  model.alibi_bias = model.keys.number("attention.max_alibi_bias", 0);
}

Value forward(Decoder& model) {
  const double limit = model.settings().keys.number("attention.clamp_kqv", 0);
  Value x = model.embed();
  for (const DecoderBlock& block : model.blocks()) {
    x = block.add_attention(x, block.qkv(block.layer_norm(x, "attn_norm"), {.limit = limit}));
    x = x + block.mlp(block.layer_norm(x, "ffn_norm"));
  }
  return model.logits(model.layer_norm(x, "output_norm"));
}

}  // namespace

std::vector<Family> describe() {
  return {{.architecture = "mpt",
           .model_types = {{"mpt", kDefaults, read_config}},
           .spelling = kSpelling,
           .config_keys = "attn_config ffn_config expansion_ratio no_bias logit_scale norm_type",
           .gguf_keys = "attention.max_alibi_bias attention.clamp_kqv",
           .epsilon_key = kLayerNormEpsilon,
           .activation = "gelu",
           .folder = {.names = kNames},
           .legacy = {.names = kNames},
           .read_keys = read_keys,
           .forward = forward}};
}

}  // namespace planish::importer::models::mpt
