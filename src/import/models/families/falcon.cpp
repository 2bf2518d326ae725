// Falcon, whose attention and MLP run side by side, after one norm or after one each.
#include "family_files.h"
#include "import/models/rows.h"

namespace planish::importer::models::falcon {
namespace {

constexpr ConfigSpelling kSpelling{.width = "n_embed hidden_size",
                                   .hidden = "ffn_hidden_size",
                                   .kv_heads = "",
                                   .head_length = "",
                                   .epsilon = "layer_norm_epsilon",
                                   .activation = "activation"};
constexpr ConfigDefaults kDefaults{.vocabulary = 65024, .width = 4544, .layers = 32, .heads = 71, .is_tied = true};

constexpr const char* kNames =
    "token_embd=word_embeddings output_norm=ln_f output=lm_head attn_norm=input_layernorm attn_norm=ln_mlp "
    "attn_norm_2=ln_attn attn_qkv=self_attention.query_key_value attn_output=self_attention.dense "
    "ffn_up=mlp.dense_h_to_4h ffn_down=mlp.dense_4h_to_h";

void read_config(ConfigReader& config) {
  const bool is_new = config.deciding_flag("new_decoder_architecture", false);
  if (!is_new && config.deciding_flag("multi_query", true)) {
    config.out.count("attention.head_count_kv", 1);
  } else {
    config.read_kv_heads("num_kv_heads", config.heads);
  }
  config.read_rope();
  config.keys.require("alibi", false, "a Falcon with ALiBi");
  config.keys.require("parallel_attn", true, "a Falcon whose branches follow each other");
  const std::int64_t most = is_new ? 2 : 1;
  const std::int64_t norms = config.deciding_count("num_ln_in_parallel_attn", most);
  if (norms > most) config.keys.refuse("num_ln_in_parallel_attn", "1, or 2 with new_decoder_architecture");
  (norms == 2 ? config.expected.present : config.expected.absent) = "attn_norm_2";
  if (config.deciding_flag("bias", false)) config.allow_biases("attn_qkv attn_output ffn_up ffn_down");
}

void complete_legacy(const KeyWriter& out) {
  if (!out.has("attention.head_count_kv")) out.count("attention.head_count_kv", 1);
}

Value forward(Decoder& model) {
  const bool has_two_norms = model.has("blk.0.attn_norm_2");
  Value x = model.embed();
  for (const DecoderBlock& block : model.blocks()) {
    const Value normed = block.layer_norm(x, "attn_norm");
    x = block.add_attention(x, block.rope(block.qkv(has_two_norms ? block.layer_norm(x, "attn_norm_2") : normed)));
    x = x + block.mlp(block.kept(normed));
  }
  return model.logits(model.layer_norm(x, "output_norm"));
}

}  // namespace

std::vector<Family> describe() {
  return {{.architecture = "falcon",
           .model_types = {{"falcon", kDefaults, read_config}},
           .spelling = kSpelling,
           .config_keys =
               "new_decoder_architecture multi_query num_kv_heads alibi parallel_attn num_ln_in_parallel_attn bias",
           .epsilon_key = kLayerNormEpsilon,
           .activation = "gelu",
           .biases = "*_norm attn_norm_2",
           .folder = {.names = kNames, .to_gguf = ungroup_heads},
           .legacy = {.names = kNames},
           .complete_legacy = complete_legacy,
           .read_keys = [](Hyperparameters& model) { model.read_rope(); },
           .forward = forward}};
}

}  // namespace planish::importer::models::falcon
