#include "frontend/llm/names.h"

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "base/text.h"

namespace planish::frontend::llm {
namespace {

struct Name {
  std::string_view gguf;
  std::string_view others;        ///< With spaces between.
  std::string_view only_in = {};  ///< The architectures for which this row holds. The first row that fits wins.
};

constexpr auto kOutsideLayers = std::to_array<Name>({
    {"token_embd", "embed_tokens wte embed_in word_embeddings tok_embeddings"},
    {"position_embd", "wpe"},
    {"token_embd_norm", "word_embeddings_layernorm norm", "bloom"},
    {"output_norm", "norm ln_f final_layer_norm norm_f output_norm"},
    {"output", "lm_head embed_out output"},
});

constexpr auto kInLayers = std::to_array<Name>({
    {"attn_norm", "input_layernorm ln_1 norm_1 attention_norm ln_mlp"},
    {"attn_norm_2", "ln_attn"},
    {"attn_q", "self_attn.q_proj attn.q_proj attention.wq"},
    {"attn_k", "self_attn.k_proj attn.k_proj attention.wk"},
    {"attn_v", "self_attn.v_proj attn.v_proj attention.wv"},
    {"attn_qkv", "self_attn.qkv_proj attn.c_attn attention.query_key_value self_attention.query_key_value attn.Wqkv"},
    {"attn_q_norm", "self_attn.q_norm"},
    {"attn_k_norm", "self_attn.k_norm"},
    {"attn_output", "self_attn.o_proj attn.c_proj attn.out_proj attention.dense self_attention.dense attention.wo"},
    {"post_attention_norm", "post_attention_layernorm", "gemma2 gemma3"},
    {"ffn_norm", "post_attention_layernorm pre_feedforward_layernorm ln_2 norm_2 ffn_norm"},
    {"ffn_gate", "mlp.gate_proj feed_forward.w1", "llama qwen2 qwen3 gemma2 gemma3"},
    {"ffn_up",
     "mlp.up_proj mlp.gate_up_proj mlp.c_fc mlp.fc_in mlp.dense_h_to_4h ffn.up_proj feed_forward.w1 feed_forward.w3"},
    {"ffn_down", "mlp.down_proj mlp.c_proj mlp.fc_out mlp.dense_4h_to_h ffn.down_proj feed_forward.w2"},
    {"post_ffw_norm", "post_feedforward_layernorm"},
});

bool lists(std::string_view words, std::string_view word) { return std::ranges::count(split(words, ' '), word) > 0; }

}  // namespace

std::optional<std::string> gguf_name(std::string_view architecture, std::string name) {
  std::ranges::replace(name, '/', '.');
  std::vector<std::string> parts = split(name, '.');
  while (!parts.empty() && lists("model transformer gpt_neox language_model", parts[0])) parts.erase(parts.begin());
  if (parts.empty()) return std::nullopt;
  const std::string_view kind = lists("bias b", parts.back()) ? "bias" : "weight";
  if (lists("weight bias w g b", parts.back())) parts.pop_back();
  std::string layer;
  if (parts.size() > 2 && lists("layers h blocks", parts[0])) {
    layer = parts[1];
    parts.erase(parts.begin(), parts.begin() + 2);
  } else if (parts.size() > 1 && parts[0].starts_with('h')) {
    layer = parts[0].substr(1);
    parts.erase(parts.begin());
  }
  const std::string stem = join(parts, ".");
  for (const Name& row : layer.empty() ? std::span<const Name>(kOutsideLayers) : kInLayers) {
    if (!lists(row.others, stem) || (!row.only_in.empty() && !lists(row.only_in, architecture))) continue;
    return fmt::format("{}{}.{}", layer.empty() ? "" : "blk." + layer + ".", row.gguf, kind);
  }
  return std::nullopt;
}

bool is_derived_buffer(std::string_view name) {
  return std::ranges::any_of(std::array{".attn.bias", ".attention.bias", ".masked_bias", ".inv_freq"},
                             [&](const char* ending) { return name.ends_with(ending); });
}

}  // namespace planish::frontend::llm
