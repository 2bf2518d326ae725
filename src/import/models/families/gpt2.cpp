// GPT-2, which learns an embedding for each position.
#include "family_files.h"

namespace planish::importer::models::gpt2 {
namespace {

constexpr ConfigDefaults kDefaults{
    .vocabulary = 50257, .width = 768, .layers = 12, .heads = 12, .context = 1024, .is_tied = true};

constexpr const char* kNames =
    "token_embd=wte position_embd=wpe output_norm=ln_f output=lm_head attn_norm=ln_1 attn_qkv=attn.c_attn "
    "attn_output=attn.c_proj ffn_norm=ln_2 ffn_up=mlp.c_fc ffn_down=mlp.c_proj";

void read_config(ConfigReader& config) {
  config.deciding_count(kOldSpelling.context, kDefaults.context);  // The context is the rows of position_embd.
  config.keys.require("scale_attn_by_inverse_layer_idx", false, "a scale for each layer");
  if (!config.keys.flag("scale_attn_weights", true)) config.out.real("attention.scale", 1);
}

void read_keys(Hyperparameters& model) {
  if (const std::int64_t learnt = model.keys.count("context_length"); model.context > learnt) {
    throw UserError("{}: the model has learnt {} positions, so its context cannot be {}", model.file.name, learnt,
                    model.context);
  }
  model.read_score_scale();
}

Value embed_positions(const Decoder& model) {
  // The table has a row for each learnt position, which may be more than the context that was asked for.
  const Extents& shape = model.peek("position_embd").shape();
  const std::int64_t rows = std::max(shape.empty() ? 0 : shape[0], model.settings().context);
  return ops::gather(ops::StoredWeights{model.stored("position_embd", {rows, model.settings().width})},
                     model.positions());
}

Value forward(Decoder& model) {
  Value x = model.embed();
  x = x + embed_positions(model);
  for (const DecoderBlock& block : model.blocks()) {
    x = block.add_attention(x, block.qkv(block.layer_norm(x, "attn_norm")));
    x = x + block.mlp(block.layer_norm(x, "ffn_norm"));
  }
  return model.logits(model.layer_norm(x, "output_norm"));
}

}  // namespace

std::vector<Family> describe() {
  return {{.architecture = "gpt2",
           .model_types = {{"gpt2", kDefaults, read_config}},
           .spelling = kOldSpelling,
           .config_keys = "scale_attn_weights scale_attn_by_inverse_layer_idx",
           .epsilon_key = kLayerNormEpsilon,
           .activation = "gelu_tanh",
           .biases = "*_norm attn_qkv attn_output ffn_up ffn_down",
           .folder = {.names = kNames, .is_transposed = true},
           .legacy = {.names = kNames, .has_tensorflow_names = true},
           .read_keys = read_keys,
           .forward = forward}};
}

}  // namespace planish::importer::models::gpt2
