#include "frontend/llm/hyperparameters.h"

#include <array>
#include <cmath>
#include <numbers>

#include "base/convert.h"
#include "base/text.h"
#include "formats/settings.h"

namespace planish::frontend::llm {
namespace {

using enum Pairing;
using formats::Settings;

// clang-format off
constexpr auto kArchitectures = std::to_array<Architecture>({
    {.name = "llama",   .pairing = neighbours, .activation = "silu",      .is_gated = true},
    {.name = "qwen2",   .pairing = halves,     .activation = "silu",      .is_gated = true},
    {.name = "qwen3",   .pairing = halves,     .activation = "silu",      .is_gated = true, .norms_heads = true},
    {.name = "gemma2",  .pairing = halves,     .activation = "gelu_tanh", .is_gated = true, .is_gemma = true,
     .window_period = 2},
    {.name = "gemma3",  .pairing = halves,     .activation = "gelu_tanh", .is_gated = true, .is_gemma = true,
     .norms_heads = true, .window_period = 6},
    {.name = "phi3",    .pairing = halves,     .activation = "silu",      .is_gated = true},
    {.name = "gpt2",    .pairing = none,       .activation = "gelu_tanh", .centres = true, .learns_positions = true},
    {.name = "gptj",    .pairing = neighbours, .activation = "gelu_tanh", .centres = true, .is_parallel = true},
    {.name = "gptneox", .pairing = halves,     .activation = "gelu",      .centres = true, .is_parallel = true},
    {.name = "bloom",   .pairing = none,       .activation = "gelu_tanh", .centres = true, .alibi_bias = 8},
    {.name = "mpt",     .pairing = none,       .activation = "gelu",      .centres = true, .alibi_bias = 8},
    {.name = "falcon",  .pairing = halves,     .activation = "gelu",      .centres = true, .is_parallel = true},
});
// clang-format on

constexpr double kUsualBase = 10000;

Rotation plain_rotation(std::int64_t length, double base) {
  Rotation rotation;
  // In f32, as models are trained.
  for (std::int64_t i = 0; i < length; i += 2)
    rotation.frequencies.push_back(
        1 / std::pow(static_cast<float>(base), static_cast<float>(i) / static_cast<float>(length)));
  return rotation;
}

/// Slow pairs are stretched by `factor`, fast ones are kept, and those between are blended.
void apply_yarn(const Settings& keys, double base, double factor, double trained, Rotation& rotation) {
  const auto pairs = static_cast<double>(rotation.frequencies.size());
  const auto pair_that_turns = [&](double times) {
    return pairs * std::log(trained / (times * 2 * std::numbers::pi)) / std::log(base);
  };
  const double low = std::max(std::floor(pair_that_turns(keys.number("rope.scaling.yarn_beta_fast", 32))), 0.0);
  const double high =
      std::min(std::ceil(pair_that_turns(keys.number("rope.scaling.yarn_beta_slow", 1))), 2 * pairs - 1);
  double pair = 0;
  for (float& frequency : rotation.frequencies) {
    const double stretched = std::clamp((pair++ - low) / std::max(high - low, 1e-3), 0.0, 1.0);
    frequency *= static_cast<float>(stretched / factor + 1 - stretched);
  }
  rotation.magnitude *= 1 + 0.1 * std::log(std::max(factor, 1.0));
}

double positive(const Settings& keys, std::string_view key, double otherwise) {
  const double value = keys.number(key, otherwise);
  if (value <= 0) keys.refuse(key, "a positive number");
  return value;
}

Rotation read_rotation(const formats::TensorFile& file, const Settings& keys, std::int64_t length,
                       std::int64_t context) {
  const double base = positive(keys, "rope.freq_base", kUsualBase);
  Rotation rotation = plain_rotation(length, base);
  rotation.magnitude = keys.number("rope.scaling.attn_factor", 1);
  const std::int64_t trained = keys.count("rope.scaling.original_context_length", keys.count("context_length"));
  const std::string scaling = keys.string("rope.scaling.type", "linear");
  const double factor = keys.number("rope.scaling.factor", keys.number("rope.scale_linear", 0));
  if (scaling != "none" && scaling != "linear" && scaling != "yarn" && scaling != "longrope")
    keys.refuse("rope.scaling.type", "none, linear, yarn or longrope");
  if (scaling == "yarn" && factor > 0) apply_yarn(keys, base, factor, static_cast<double>(trained), rotation);
  if (scaling == "linear" && factor > 0) {
    for (float& frequency : rotation.frequencies) frequency /= static_cast<float>(factor);
  }
  for (const char* name :
       {"rope_freqs.weight", context > trained ? "rope_factors_long.weight" : "rope_factors_short.weight"}) {
    if (!file.find(name)) continue;
    const Tensor divisors = convert(file.fetch(name, {length / 2}), DType::f32);
    for (std::int64_t i = 0; i < length / 2; ++i) rotation.frequencies[i] /= divisors.values<float>()[i];
  }
  return rotation;
}

std::vector<bool> read_sliding_layers(const Settings& keys, std::int64_t layers, std::int64_t usual_period) {
  constexpr std::string_view kKey = "attention.sliding_window_pattern";
  const std::vector<double> each = keys.numbers(kKey);
  if (each.size() > 1 && std::ssize(each) != layers) keys.refuse(kKey, "a period, or a flag for each layer");
  const std::int64_t period = each.size() > 1 ? 0 : keys.count(kKey, usual_period, 0);
  std::vector<bool> slides(layers);
  for (std::int64_t layer = 0; layer < layers; ++layer)
    slides[layer] = each.size() > 1 ? each[layer] != 0 : period == 0 || (layer + 1) % period != 0;
  return slides;
}

std::int64_t count_tokens(const formats::TensorFile& file, const Settings& keys) {
  const formats::MetadataValue* tokens = find_key(file.metadata, "tokenizer.ggml.tokens");
  if (tokens && tokens->strings() && !tokens->strings()->empty()) return std::ssize(*tokens->strings());
  const Extents& shape = file.at("token_embd.weight").shape();
  return keys.count("vocab_size", shape.empty() ? 1 : std::max<std::int64_t>(shape[0], 1));
}

/// The largest Gemmas divide by another length, and files from other converters do not say so.
double usual_score_scale(const Hyperparameters& model) {
  const bool is_largest_gemma =
      model.architecture.is_gemma && model.layers == (model.architecture.norms_heads ? 62 : 46);
  return 1 / std::sqrt(is_largest_gemma ? model.width / model.heads : model.key_length);
}

}  // namespace

std::span<const Architecture> architectures() { return kArchitectures; }

const Architecture& find_architecture(std::string_view name, const std::string& source) {
  const auto* const found = std::ranges::find(kArchitectures, name, &Architecture::name);
  if (found != kArchitectures.end()) return *found;
  throw UserError("{}: unknown architecture '{}'; the known ones are {}", source, name,
                  join(kArchitectures, ", ", &Architecture::name));
}

Hyperparameters::Hyperparameters(const formats::TensorFile& file, std::int64_t wanted_context)
    : architecture(find_architecture(Settings(file.metadata, file.name).string("general.architecture"), file.name)) {
  const Settings keys(file.metadata, file.name, fmt::format("{}.", architecture.name));
  if (keys.count("expert_count", 0, 0) > 0) keys.refuse("expert_count", "0, as mixtures of experts cannot be run");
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
  if (layers > std::ssize(file.tensors())) keys.refuse("block_count", "no more layers than the file has tensors");
  heads = keys.count("attention.head_count");
  key_heads = keys.count("attention.head_count_kv", heads);
  if (heads % key_heads != 0) keys.refuse("attention.head_count_kv", fmt::format("a divisor of the {} heads", heads));
  if (width % heads != 0 && !keys.has("attention.key_length"))
    keys.refuse("attention.head_count", fmt::format("a divisor of the embedding length, {}", width));
  key_length = keys.count("attention.key_length", width / heads);
  value_length = keys.count("attention.value_length", key_length);
  constexpr std::int64_t kLongestHead = 4096;
  if (std::max(key_length, value_length) > kLongestHead)
    throw UserError("{}: heads are {} long; expected at most {}", file.name, std::max(key_length, value_length),
                    kLongestHead);
  window = keys.count("attention.sliding_window", 0, 0);
  slides = read_sliding_layers(keys, layers, architecture.window_period);

  activation = keys.string("planish.activation", std::string(architecture.activation));
  epsilon = keys.number(architecture.centres ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon");
  score_scale = positive(keys, "attention.scale", usual_score_scale(*this));
  score_limit = keys.number("attn_logit_softcapping", 0);
  logit_limit = keys.number("final_logit_softcapping", 0);
  projection_limit = keys.number("attention.clamp_kqv", 0);
  architecture.is_parallel = keys.flag("use_parallel_residual", architecture.is_parallel);
  architecture.alibi_bias = keys.number("attention.max_alibi_bias", architecture.alibi_bias);
  if (architecture.pairing == none) return;
  const std::int64_t turned = keys.count("rope.dimension_count", key_length);
  if (turned % 2 != 0 || turned > key_length)
    keys.refuse("rope.dimension_count", fmt::format("an even number up to {}", key_length));
  rotation = read_rotation(file, keys, turned, context);
  window_rotation = architecture.is_gemma && architecture.norms_heads
                        ? plain_rotation(turned, positive(keys, "rope.freq_base_swa", kUsualBase))
                        : rotation;
}

}  // namespace planish::frontend::llm
