// BLOOM, which has ALiBi for positions, and a norm after its embeddings.
#include "family_files.h"
#include "import/models/rows.h"

namespace planish::importer::models::bloom {
namespace {

constexpr ConfigSpelling kSpelling{.width = "n_embed hidden_size",
                                   .hidden = "",
                                   .layers = "num_hidden_layers n_layer",
                                   .heads = "num_attention_heads n_head",
                                   .kv_heads = "",
                                   .head_length = "",
                                   .context = "",
                                   .epsilon = "layer_norm_epsilon",
                                   .activation = ""};
constexpr ConfigDefaults kDefaults{.vocabulary = 250880, .width = 64, .layers = 2, .heads = 8, .is_tied = true};

constexpr const char* kNames =
    "token_embd=word_embeddings token_embd_norm=word_embeddings_layernorm output_norm=ln_f output=lm_head "
    "attn_norm=input_layernorm attn_qkv=self_attention.query_key_value attn_output=self_attention.dense "
    "ffn_norm=post_attention_layernorm ffn_up=mlp.dense_h_to_4h ffn_down=mlp.dense_4h_to_h";
constexpr const char* kLegacyNames =
    "token_embd=tok_embeddings token_embd_norm=norm output_norm=output_norm output=output attn_norm=attention_norm "
    "attn_qkv=attention.query_key_value attn_output=attention.wo ffn_norm=ffn_norm ffn_up=feed_forward.w1 "
    "ffn_down=feed_forward.w2";

void read_config(ConfigReader& config) {
  ConfigKeys& keys = config.keys;
  // ALiBi sets no limit, so the length that the model was trained on can only raise ours.
  config.out.count("context_length", std::max(keys.count("seq_length", 1), config.context));
  keys.require("apply_residual_connection_post_layernorm", false, "residuals that start after the norm");
  // transformers then leaves out two biases of each layer.
  if (keys.flag("slow_but_exact", false) && keys.count("pretraining_tp", 1) > 1)
    keys.refuse("slow_but_exact", "false, or a pretraining_tp of 1");
}

Value forward(Decoder& model) {
  Value x = model.layer_norm(model.embed(), "token_embd_norm");
  for (const DecoderBlock& block : model.blocks()) {
    x = block.add_attention(x, block.qkv(block.layer_norm(x, "attn_norm")));
    x = x + block.mlp(block.layer_norm(x, "ffn_norm"));
  }
  return model.logits(model.layer_norm(x, "output_norm"));
}

}  // namespace

std::vector<Family> describe() {
  return {{.architecture = "bloom",
           .model_types = {{"bloom", kDefaults, read_config}},
           .spelling = kSpelling,
           .config_keys = "seq_length apply_residual_connection_post_layernorm slow_but_exact pretraining_tp",
           .epsilon_key = kLayerNormEpsilon,
           .activation = "gelu_tanh",
           .biases = "*_norm attn_qkv attn_output ffn_up ffn_down",
           .folder = {.names = kNames, .to_gguf = ungroup_heads},
           .legacy = {.names = kLegacyNames},
           .read_keys = [](Hyperparameters& model) { model.alibi_bias = 8; },
           .forward = forward}};
}

}  // namespace planish::importer::models::bloom
