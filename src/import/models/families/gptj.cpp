// GPT-J, whose attention and MLP read one norm side by side.
#include "family_files.h"

namespace planish::importer::models::gptj {
namespace {

constexpr ConfigDefaults kDefaults{.vocabulary = 50400, .width = 4096, .layers = 28, .heads = 16};

constexpr const char* kNames =
    "token_embd=wte output_norm=ln_f output=lm_head attn_norm=ln_1 attn_q=attn.q_proj attn_k=attn.k_proj "
    "attn_v=attn.v_proj attn_output=attn.out_proj ffn_up=mlp.fc_in ffn_down=mlp.fc_out";

void read_config(ConfigReader& config) {
  const std::int64_t rotated = config.keys.count("rotary_dim", 64);
  if (rotated % 2 != 0 || rotated > config.head_length) {
    config.keys.refuse("rotary_dim",
                       fmt::format("an even number up to {}, which is n_embd over n_head", config.head_length));
  }
  config.out.real("rope.freq_base", kUsualRopeBase);
  config.out.count("rope.dimension_count", rotated);
}

void read_keys(Hyperparameters& model) {
  model.read_rope(layers::RopePairing::interleaved);
  model.unfollowed_keys.clear();  // llama.cpp refuses the whole file.
}

Value forward(Decoder& model) {
  Value x = model.embed();
  for (const DecoderBlock& block : model.blocks()) {
    const Value normed = block.layer_norm(x, "attn_norm");
    x = block.add_attention(x, block.rope(block.qkv(normed)));
    x = x + block.mlp(block.kept(normed));
  }
  return model.logits(model.layer_norm(x, "output_norm"));
}

}  // namespace

std::vector<Family> describe() {
  return {{.architecture = "gptj",
           .model_types = {{"gptj", kDefaults, read_config}},
           .spelling = kOldSpelling,
           .config_keys = "rotary_dim",
           .epsilon_key = kLayerNormEpsilon,
           .activation = "gelu_tanh",
           .biases = "*_norm ffn_up ffn_down output",
           .folder = {.names = kNames},
           .legacy = {.names = kNames},
           .read_keys = read_keys,
           .forward = forward}};
}

}  // namespace planish::importer::models::gptj
