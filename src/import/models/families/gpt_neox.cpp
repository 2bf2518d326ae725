// GPT-NeoX, whose attention and MLP usually run side by side, each after a norm of its own.
#include "family_files.h"
#include "import/models/rows.h"

namespace planish::importer::models::gpt_neox {
namespace {

constexpr ConfigDefaults kDefaults{.vocabulary = 50432, .width = 6144, .hidden = 24576, .layers = 44, .heads = 64};
/// In GGUF and in config.json alike.
constexpr const char* kParallelKey = "use_parallel_residual";

constexpr const char* kNames =
    "token_embd=embed_in output_norm=final_layer_norm output=embed_out output=lm_head attn_norm=input_layernorm "
    "attn_qkv=attention.query_key_value attn_output=attention.dense ffn_norm=post_attention_layernorm "
    "ffn_up=mlp.dense_h_to_4h ffn_down=mlp.dense_4h_to_h";

void read_config(ConfigReader& config) {
  // transformers takes no other notice of head_dim.
  config.read_rope({.base_key = "rotary_emb_base",
                    .share_key = "rotary_pct",
                    .share = 0.25,
                    .head_length = config.keys.count("head_dim", config.head_length)});
  config.out.flag(kParallelKey, config.keys.flag(kParallelKey, true));
  if (config.deciding_flag("attention_bias", true)) config.allow_biases(kAttentionLayers);
}

void complete_legacy(const KeyWriter& out) {
  if (!out.has(kParallelKey)) out.flag(kParallelKey, true);
}

Value forward(Decoder& model) {
  const bool is_parallel = model.settings().keys.flag(kParallelKey, true);
  Value x = model.embed();
  for (const DecoderBlock& block : model.blocks()) {
    const AttentionHeads heads = block.rope(block.qkv(block.layer_norm(x, "attn_norm")));
    const Value before = block.kept(x);
    x = before + block.attention(heads);
    x = x + block.mlp(block.layer_norm(is_parallel ? before : x, "ffn_norm"));
  }
  return model.logits(model.layer_norm(x, "output_norm"));
}

}  // namespace

std::vector<Family> describe() {
  const CheckpointFormat format{.names = kNames, .root = "gpt_neox", .to_gguf = ungroup_heads};
  return {{.architecture = "gptneox",
           .model_types = {{"gpt_neox", kDefaults, read_config}},
           .spelling = {.kv_heads = "", .head_length = "", .epsilon = "layer_norm_eps"},
           .config_keys = "rotary_pct rotary_emb_base use_parallel_residual",
           .gguf_keys = kParallelKey,
           .epsilon_key = kLayerNormEpsilon,
           .activation = "gelu",
           .biases = "*_norm ffn_up ffn_down",
           .folder = format,
           .legacy = format,
           .complete_legacy = complete_legacy,
           .read_keys = [](Hyperparameters& model) { model.read_rope(); },
           .forward = forward}};
}

}  // namespace planish::importer::models::gpt_neox
