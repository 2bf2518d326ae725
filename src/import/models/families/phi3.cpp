// Phi-3, whose queries, keys and values come from one matrix, and whose gate is part of ffn_up.
#include "family_files.h"
#include "import/models/rows.h"

namespace planish::importer::models::phi3 {
namespace {

constexpr ConfigDefaults kDefaults{
    .vocabulary = 32064, .width = 3072, .hidden = 8192, .layers = 32, .heads = 32, .context = 4096};

constexpr const char* kNames =
    "token_embd=embed_tokens output_norm=norm output=lm_head attn_norm=input_layernorm attn_qkv=self_attn.qkv_proj "
    "attn_output=self_attn.o_proj ffn_norm=post_attention_layernorm ffn_up=mlp.gate_up_proj ffn_down=mlp.down_proj";

void read_config(ConfigReader& config) {
  config.read_rope(
      {.share_key = "partial_rotary_factor", .original_context = 4096, .longrope_names = "longrope su yarn"});
  // Without a window the key is 0, as llama.cpp's converter writes it.
  config.out.count("attention.sliding_window", config.read_window(0));
}

void read_keys(Hyperparameters& model) {
  model.read_windows();
  model.read_rope();
}

Value mlp(const DecoderBlock& block, Value x) {
  if (block.has("ffn_gate")) return block.gated_mlp(x);
  const std::int64_t hidden = block.hidden();
  const LinearWeights both = block.linear("ffn_up", 2 * hidden, block.settings().width);
  return block.gated_mlp(x, both.rows(row_range(0, hidden)), both.rows(row_range(hidden, hidden)));
}

Value forward(Decoder& model) {
  Value x = model.embed();
  for (const DecoderBlock& block : model.blocks()) {
    x = block.add_attention(x, block.rope(block.qkv(block.rms_norm(x, "attn_norm"))));
    x = x + mlp(block, block.rms_norm(x, "ffn_norm"));
  }
  return model.logits(model.rms_norm(x, "output_norm"));
}

}  // namespace

std::vector<Family> describe() {
  return {{.architecture = "phi3",
           .model_types = {{"phi3", kDefaults, read_config}},
           .folder = {.names = kNames},
           .read_keys = read_keys,
           .forward = forward}};
}

}  // namespace planish::importer::models::phi3
