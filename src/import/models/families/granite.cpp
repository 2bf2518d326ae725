// Granite, with or without experts, which scales its embeddings, scores, branches and logits.
#include "family_files.h"
#include "import/models/rows.h"

namespace planish::importer::models::granite {
namespace {

constexpr ConfigDefaults kDefaults{
    .vocabulary = 32000, .width = 4096, .hidden = 11008, .layers = 32, .heads = 32, .epsilon = 1e-6};

/// llama.cpp gives this key the meaning that the model has RoPE at all.
constexpr const char* kHasRopeKey = "rope.scaling.finetuned";

constexpr const char* kExpertNames =
    "ffn_gate_inp=block_sparse_moe.router.layer ffn_gate_inp=block_sparse_moe.router "
    "ffn_gate_up_exps=block_sparse_moe.input_linear ffn_down_exps=block_sparse_moe.output_linear ";
constexpr const char* kFusedMlpNames = " ffn_gate_up=shared_mlp.input_linear ffn_down=shared_mlp.output_linear";

void read_multipliers(ConfigReader& config) {
  config.read_rope();
  if (config.deciding_flag("attention_bias", false)) config.allow_biases(kAttentionLayers);
  config.out.real("embedding_scale", config.keys.positive("embedding_multiplier", 1));
  config.out.real("attention.scale", config.keys.positive("attention_multiplier", 1));
  config.out.real("residual_scale", config.keys.positive("residual_multiplier", 1));
  config.out.real("logit_scale", config.keys.positive("logits_scaling", 1));
}

void read_dense(ConfigReader& config) {
  read_multipliers(config);
  if (config.deciding_flag("mlp_bias", false)) config.allow_biases(kMlpLayers);
}

void read_with_experts(ConfigReader& config) {
  read_multipliers(config);
  config.read_experts({.count_key = "num_local_experts", .count = 8, .used = 2});
}

/// The dense models of Granite 4.0 are saved as hybrids that have neither Mamba layers nor experts.
void read_dense_hybrid(ConfigReader& config) {
  read_multipliers(config);
  ConfigKeys& keys = config.keys;
  const nlohmann::json& types = keys.value("layer_types");
  const auto attends = [](const nlohmann::json& type) { return type == "attention" || type == "full_attention"; };
  if (!types.is_array() || std::ssize(types) != config.layers || !std::ranges::all_of(types, attends))
    keys.refuse("layer_types", "attention for each of num_hidden_layers, as Mamba layers cannot be run");
  if (keys.value("num_local_experts") != 0)
    keys.refuse("num_local_experts", "0, as experts beside a shared one cannot be run in this family");
  config.out.count("feed_forward_length", config.deciding_count("shared_intermediate_size", 1024));
  if (keys.text("position_embedding_type", "") != "rope") config.out.flag(kHasRopeKey, false);
}

/// A scale of 0 in GGUF stands for none.
double read_scale(GgufKeys& keys, std::string_view key, double otherwise) {
  const double scale = keys.non_negative(key, 0);
  return scale > 0 ? scale : otherwise;
}

void read_keys(Hyperparameters& model) {
  model.score_scale = read_scale(model.keys, "attention.scale", model.score_scale);
  model.read_experts(model.hidden[0]);
  model.read_rope(layers::RopePairing::interleaved);
}

void read_dense_keys(Hyperparameters& model) {
  read_keys(model);
  if (!model.keys.flag(kHasRopeKey, true)) std::ranges::fill(model.has_rope, 0);
}

Value forward(Decoder& model) {
  GgufKeys& keys = model.settings().keys;
  const double share = read_scale(keys, "residual_scale", 1);
  Value x = model.embed() * read_scale(keys, "embedding_scale", 1);
  for (const DecoderBlock& block : model.blocks()) {
    const AttentionHeads heads = block.rope(block.qkv(block.rms_norm(x, "attn_norm")));
    x = block.kept(x);
    x = x + block.attention(heads) * share;
    const Value normed = block.rms_norm(x, "ffn_norm");
    x = x + (model.settings().experts > 0 ? block.experts(normed) : block.gated_mlp(normed)) * share;
  }
  return model.logits(model.rms_norm(x, "output_norm")) / keys.positive("logit_scale", 1);
}

}  // namespace

std::vector<Family> describe() {
  const Family dense{
      .architecture = "granite",
      .model_types = {{"granite", kDefaults, read_dense}, {"granitemoehybrid", kDefaults, read_dense_hybrid}},
      .config_keys =
          "embedding_multiplier attention_multiplier residual_multiplier logits_scaling shared_intermediate_size "
          "position_embedding_type normalization_function mamba_* time_step_*",
      .gguf_keys = "embedding_scale residual_scale logit_scale expert_count expert_used_count deepstack_mapping",
      .folder = {.names = std::string(kUsualTensorNames) + kFusedMlpNames,
                 .to_gguf = interleave_pairs,
                 .split = split_gates},
      .read_keys = read_dense_keys,
      .forward = forward};
  Family with_experts = dense;
  with_experts.architecture = "granitemoe";
  with_experts.model_types = {{"granitemoe", kDefaults, read_with_experts}};
  with_experts.folder.names = kExpertNames + expert_names("block_sparse_moe") + kUsualTensorNames;
  with_experts.read_keys = read_keys;
  return {dense, with_experts};
}

}  // namespace planish::importer::models::granite
