#include "import/models/hyperparameters.h"

#include <array>
#include <cmath>

#include "import/models/words.h"
#include "io/tensors/settings.h"

namespace planish::importer::models {
namespace {

using enum Pairing;

// clang-format off
constexpr auto kArchitectures = std::to_array<Architecture>({
    {.name = "llama",   .pairing = neighbours, .activation = "silu",      .is_gated = true},
    {.name = "qwen2",   .pairing = halves,     .activation = "silu",      .is_gated = true},
    {.name = "qwen3",   .pairing = halves,     .activation = "silu",      .is_gated = true, .norms_heads = true},
    {.name = "gemma2",  .pairing = halves,     .activation = "gelu_tanh", .is_gated = true, .is_gemma = true,
     .window_period = 2},
    {.name = "gemma3",  .pairing = halves,     .activation = "gelu_tanh", .is_gated = true, .is_gemma = true,
     .norms_heads = true, .window_period = 6},
    {.name = "phi3",    .pairing = halves,     .activation = "silu",      .is_gated = true, .fuses_inputs = true},
    {.name = "gpt2",    .pairing = none,       .activation = "gelu_tanh", .centres = true, .learns_positions = true,
     .fuses_inputs = true, .needed_biases = "*_norm attn_qkv attn_output ffn_up ffn_down"},
    {.name = "gptj",    .pairing = neighbours, .activation = "gelu_tanh", .centres = true, .is_parallel = true,
     .needed_biases = "*_norm ffn_up ffn_down output"},
    {.name = "gptneox", .pairing = halves,     .activation = "gelu",      .centres = true, .is_parallel = true,
     .fuses_inputs = true, .needed_biases = "*_norm ffn_up ffn_down"},
    {.name = "bloom",   .pairing = none,       .activation = "gelu_tanh", .centres = true, .fuses_inputs = true,
     .needed_biases = "*_norm attn_qkv attn_output ffn_up ffn_down"},
    {.name = "mpt",     .pairing = none,       .activation = "gelu",      .centres = true, .fuses_inputs = true},
    {.name = "falcon",  .pairing = halves,     .activation = "gelu",      .centres = true, .is_parallel = true,
     .fuses_inputs = true, .needed_biases = "*_norm attn_norm_2"},
});
// clang-format on

const Architecture& architecture_of(const io::TensorFile& file) {
  const io::Settings general(file.metadata, file.name, "general.");
  const Architecture& architecture = find_architecture(general.string("architecture"), file.name);
  if (general.string("type", "model") == "adapter")
    general.refuse("type", "a whole model; merge the adapter into its base");
  return architecture;
}

std::int64_t count_tokens(const io::TensorFile& file, GgufKeys& keys) {
  const io::MetadataValue* tokens = find_key(file.metadata, "tokenizer.ggml.tokens");
  if (tokens && tokens->strings() && !tokens->strings()->empty()) return std::ssize(*tokens->strings());
  const io::LazyTensor* table = file.find("token_embd.weight");
  return keys.count("vocab_size", !table || table->shape().empty() ? 1 : std::max<std::int64_t>(table->shape()[0], 1));
}

/// llama.cpp follows these keys in every architecture.
void refuse_unbuilt_features(GgufKeys& keys) {
  for (const char* key : {"expert_count", "expert_used_count", "expert_group_count", "expert_group_used_count"})
    keys.require(key, 0, "mixtures of experts");
  if (!keys.flag("attention.causal", true))
    keys.refuse("attention.causal", "true, as attention in both directions cannot be run");
  keys.require("nextn_predict_layers", 0, "layers that predict further tokens");
  keys.require("attention.rope_pattern", 1, "layers without rotary positions");
}

void read_heads(GgufKeys& keys, Hyperparameters& model) {
  model.heads = keys.count("attention.head_count");
  model.key_heads = keys.count("attention.head_count_kv", model.heads);
  if (model.heads % model.key_heads != 0)
    keys.refuse("attention.head_count_kv", fmt::format("a divisor of the {} heads", model.heads));
  if (model.width % model.heads != 0 && !keys.has("attention.key_length"))
    keys.refuse("attention.head_count", fmt::format("a divisor of the embedding length, {}", model.width));
  const auto read_length = [&](const std::string& key, std::int64_t usual) {
    const std::int64_t length = keys.count(key, usual);
    if (length > kLongestHead) keys.refuse(key, fmt::format("heads of at most {}, not {}", kLongestHead, length));
    keys.require(key + "_swa", length, "heads of two lengths");
    return length;
  };
  model.key_length = read_length("attention.key_length", model.width / model.heads);
  model.value_length = read_length("attention.value_length", model.key_length);
}

/// A window is part of the model in each family that can have one, although llama.cpp applies only Gemma's.
void read_windows(GgufKeys& keys, Hyperparameters& model) {
  constexpr std::string_view kPattern = "attention.sliding_window_pattern";
  const Architecture& kind = model.architecture;
  model.window = 0;
  model.slides.assign(model.layers, false);
  if (kind.centres) return;
  model.window = keys.count("attention.sliding_window", kind.name == "gemma2" ? 4096 : 0, 0);
  const bool has_flags = keys.is_array(kPattern);
  const std::vector<double> flags = keys.numbers(kPattern);
  if (has_flags && std::ssize(flags) != model.layers) keys.refuse(kPattern, "a period, or a flag for each layer");
  const std::int64_t period = has_flags ? 0 : keys.count(kPattern, kind.window_period, 0);
  for (std::int64_t layer = 0; layer < model.layers; ++layer)
    model.slides[layer] = has_flags ? flags[layer] != 0 : slides_in_period(layer, period);
}

/// Each of these keys belongs to a few architectures, and the others ignore it.
void read_arithmetic(GgufKeys& keys, Hyperparameters& model) {
  Architecture& kind = model.architecture;
  const auto is = [&](std::string_view names) { return lists(names, kind.name); };
  model.activation = keys.string("planish.activation", kind.activation);
  model.epsilon = keys.non_negative(kind.centres ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon");
  model.score_scale = model.usual_score_scale();
  if (is("gemma2 gemma3 gpt2 mpt")) model.score_scale = keys.positive("attention.scale", model.score_scale);
  model.score_limit = is("gemma2") ? keys.non_negative("attn_logit_softcapping", kGemma2ScoreLimit) : 0;
  model.logit_limit =
      kind.is_gemma ? keys.non_negative("final_logit_softcapping", is("gemma2") ? kGemma2LogitLimit : 0) : 0;
  model.projection_limit = is("mpt") ? keys.number("attention.clamp_kqv", 0) : 0;
  model.alibi_bias = is("mpt") ? keys.number("attention.max_alibi_bias", 0) : is("bloom") ? kUsualAlibiBias : 0;
  if (is("gptneox")) kind.is_parallel = keys.flag("use_parallel_residual", true);
}

void read_rotations(const io::TensorFile& file, GgufKeys& keys, Hyperparameters& model) {
  const std::int64_t turned = keys.count("rope.dimension_count", model.key_length);
  if (turned % 2 != 0 || turned > model.key_length)
    keys.refuse("rope.dimension_count", fmt::format("an even number up to {}", model.key_length));
  keys.require("rope.dimension_count_swa", turned, "rotations of two lengths");
  const double base = keys.positive("rope.freq_base", kUsualBase);
  model.rotation = scaled_rotation(file, keys, turned, base, model.context);
  model.window_rotation = model.rotation;
  if (model.architecture.name == "gemma2") {
    model.window_rotation =
        scaled_rotation(file, keys, turned, keys.positive("rope.freq_base_swa", base), model.context);
  } else if (model.architecture.name == "gemma3") {
    model.window_rotation = plain_rotation(turned, keys.positive("rope.freq_base_swa", kUsualBase));
    model.window_rotation.magnitude = keys.positive("rope.scaling.attn_factor", 1);
  }
}

}  // namespace

std::span<const Architecture> architectures() { return kArchitectures; }

const Architecture& find_architecture(std::string_view name, const std::string& source) {
  const auto* const found = std::ranges::find(kArchitectures, name, &Architecture::name);
  if (found != kArchitectures.end()) return *found;
  throw UserError("{}: unknown architecture '{}'; the known ones are {}", source, name,
                  join(kArchitectures, ", ", &Architecture::name));
}

Hyperparameters::Hyperparameters(const io::TensorFile& file, std::int64_t wanted_context)
    : architecture(architecture_of(file)) {
  GgufKeys keys(file, architecture.name);
  refuse_unbuilt_features(keys);
  const std::int64_t trained = keys.count("context_length");
  if (wanted_context < 0 || wanted_context > INT32_MAX)
    throw UserError("the context is {}; expected a number of tokens, or 0 for the model's own", wanted_context);
  if (architecture.learns_positions && wanted_context > trained)
    throw UserError("{}: the model has learnt {} positions, so its context cannot be {}", file.name, trained,
                    wanted_context);
  context = wanted_context > 0 ? wanted_context : trained;
  vocabulary = count_tokens(file, keys);
  width = keys.count("embedding_length");
  hidden = keys.count("feed_forward_length");
  layers = keys.count("block_count");
  if (layers > kMostLayers) keys.refuse("block_count", fmt::format("at most {}", kMostLayers));
  read_heads(keys, *this);
  read_windows(keys, *this);
  read_arithmetic(keys, *this);
  if (architecture.pairing != none) read_rotations(file, keys, *this);
  keys.refuse_unread();
}

/// The largest Gemmas divide by another length, and files from other converters do not say so.
double Hyperparameters::usual_score_scale() const {
  const bool is_largest_gemma = architecture.is_gemma && layers == (architecture.norms_heads ? 62 : 46);
  return 1 / std::sqrt(is_largest_gemma ? width / heads : key_length);
}

}  // namespace planish::importer::models
