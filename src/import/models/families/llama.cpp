// Llama 1 to 3; Mistral, which is a Llama with a sliding window; and Mixtral, which is a Mistral with experts.
#include "family_files.h"
#include "import/models/rows.h"

namespace planish::importer::models::llama {
namespace {

constexpr ConfigDefaults kLlama{
    .vocabulary = 32000, .width = 4096, .hidden = 11008, .layers = 32, .heads = 32, .epsilon = 1e-6};
constexpr ConfigDefaults kMistral{.vocabulary = 32000,
                                  .width = 4096,
                                  .hidden = 14336,
                                  .layers = 32,
                                  .heads = 32,
                                  .kv_heads = 8,
                                  .context = 131072,
                                  .epsilon = 1e-6};

constexpr ConfigDefaults kMixtral{
    .vocabulary = 32000, .width = 4096, .hidden = 14336, .layers = 32, .heads = 32, .kv_heads = 8, .context = 131072};

constexpr const char* kLegacyNames =
    "token_embd=tok_embeddings output_norm=norm output=output attn_norm=attention_norm attn_q=attention.wq "
    "attn_k=attention.wk attn_v=attention.wv attn_output=attention.wo ffn_norm=ffn_norm ffn_gate=feed_forward.w1 "
    "ffn_down=feed_forward.w2 ffn_up=feed_forward.w3";

void read_llama(ConfigReader& config) {
  config.read_rope();
  if (config.deciding_flag("attention_bias", false)) config.allow_biases(kAttentionLayers);
  if (config.deciding_flag("mlp_bias", false)) config.allow_biases(kMlpLayers);
}

void read_mistral(ConfigReader& config) {
  config.read_rope();
  // transformers takes a Mistral with layer_types for a Ministral, which follows them.
  const std::int64_t window = config.read_window(4096);
  config.read_layer_types(window, [&](std::int64_t) { return window > 0; });
}

void read_mixtral(ConfigReader& config) {
  config.read_rope({.base = 1e6});
  if (const std::int64_t window = config.read_window(0); window > 0)
    config.out.count("attention.sliding_window", window);
  config.read_experts({.count_key = "num_experts num_local_experts", .count = 8, .used = 2});
}

void complete_legacy(const KeyWriter& out) {
  // Llama 1 has 1e-6 and Llama 2 has 1e-5. Nothing tells them apart, and llama.cpp took this for both.
  out.real(kRmsNormEpsilon, 5e-6);
  // The header's field is the length of a head, except where a converter wrote the width over the layers.
  out.erase("rope.dimension_count");
}

void read_keys(Hyperparameters& model) {
  model.read_windows();
  model.read_experts(model.hidden[0]);
  model.read_rope(layers::RopePairing::interleaved);
}

Value forward(Decoder& model) {
  Value x = model.embed();
  for (const DecoderBlock& block : model.blocks()) {
    x = block.add_attention(x, block.rope(block.qkv(block.rms_norm(x, "attn_norm"))));
    const Value normed = block.rms_norm(x, "ffn_norm");
    x = x + (model.settings().experts > 0 ? block.experts(normed) : block.gated_mlp(normed));
  }
  return model.logits(model.rms_norm(x, "output_norm"));
}

}  // namespace

std::vector<Family> describe() {
  const std::string names = kUsualTensorNames + expert_names("block_sparse_moe", "w1", "w3", "w2") +
                            expert_names("mlp") + "ffn_gate_inp=block_sparse_moe.gate ffn_gate_inp=mlp.gate";
  return {{.architecture = "llama",
           .model_types = {{"llama", kLlama, read_llama},
                           {"mistral", kMistral, read_mistral},
                           {"mixtral", kMixtral, read_mixtral}},
           .config_keys = "mlp_bias is_llama_config",
           .gguf_keys = "expert_count expert_used_count",
           .folder = {.names = names, .to_gguf = interleave_pairs, .split = split_gates},
           .legacy = {.names = kLegacyNames},
           .complete_legacy = complete_legacy,
           .legacy_has_sentencepiece = true,
           .read_keys = read_keys,
           .forward = forward}};
}

}  // namespace planish::importer::models::llama
