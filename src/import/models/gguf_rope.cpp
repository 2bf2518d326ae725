// RoPE's frequencies and their scaling, from GGUF's keys and tensors.
#include <cmath>
#include <numbers>

#include "base/convert.h"
#include "import/models/hyperparameters.h"

namespace planish::importer::models {
namespace {

constexpr std::string_view kFactors = "rope_freqs.weight";
constexpr std::string_view kShortFactors = "rope_factors_short.weight";
constexpr std::string_view kLongFactors = "rope_factors_long.weight";

/// YaRN: slow pairs are stretched by `factor`, fast ones are kept, and those between are blended.
void apply_yarn(Hyperparameters& model, double base, double factor, double original, layers::RopeFrequencies& scaled) {
  GgufKeys& keys = model.keys;
  if (base <= 1) keys.refuse("rope.freq_base", "more than 1 for YaRN");
  const auto note_unless_own = [&](std::string_view key, bool matters) {
    model.note_unfollowed(key, matters && !lists(model.family.gguf_keys, key));
  };
  const auto pairs = static_cast<double>(scaled.frequencies.size());
  const auto pair_that_turns = [&](double times) {
    return pairs * std::log(original / (times * 2 * std::numbers::pi)) / std::log(base);
  };
  const bool truncates = keys.flag("rope.scaling.yarn_truncate", model.truncates_yarn);
  const double beta_fast = keys.positive("rope.scaling.yarn_beta_fast", 32);
  const double beta_slow = keys.positive("rope.scaling.yarn_beta_slow", 1);
  note_unless_own("rope.scaling.yarn_beta_fast", beta_fast != 32);
  note_unless_own("rope.scaling.yarn_beta_slow", beta_slow != 1);
  model.note_unfollowed("rope.scaling.yarn_truncate", !truncates);
  const double fast = pair_that_turns(beta_fast);
  const double slow = pair_that_turns(beta_slow);
  const double low = std::max(truncates ? std::floor(fast) : fast, 0.0);
  const double high = std::min(truncates ? std::ceil(slow) : slow, 2 * pairs - 1);
  double pair = 0;
  for (float& frequency : scaled.frequencies) {
    const double stretched = std::clamp((pair++ - low) / (high == low ? 1e-3 : high - low), 0.0, 1.0);
    frequency *= static_cast<float>(stretched / factor + 1 - stretched);
  }
  // llama.cpp's converter stores transformers' attention_factor under this key, but also a config's attn_factor:
  // the inverse of the usual magnitude, which neither llama.cpp nor transformers applies.
  const double usual = yarn_magnitude(factor);
  const double multiplier = keys.non_negative("rope.scaling.yarn_log_multiplier", 0);
  note_unless_own("rope.scaling.yarn_log_multiplier", multiplier > 0);
  const double derived = usual / yarn_magnitude(factor, multiplier);
  double given = keys.positive("rope.scaling.yarn_attn_factor", derived);
  if (std::abs(given * usual - 1) < 1e-6) given = derived;
  model.note_unfollowed("rope.scaling.yarn_attn_factor", std::abs(given / derived - 1) > 1e-6);
  scaled.magnitude *= given;
}

std::vector<float> divided(std::vector<float> frequencies, const io::TensorFile& file, std::string_view name) {
  const HostTensor divisors = convert(file.at(name, {std::ssize(frequencies)}).load(), ElementType::f32);
  for (std::size_t i = 0; i < frequencies.size(); ++i) {
    const float divisor = divisors.values<float>()[i];
    if (divisor <= 0 || std::isnan(divisor)) {
      throw io::bad_file(io::Cause::malformed, {file.name, std::string(name)}, "it holds {}; expected positive factors",
                         divisor);
    }
    frequencies[i] /= divisor;
  }
  return frequencies;
}

}  // namespace

double yarn_magnitude(double factor, double weight) { return 1 + 0.1 * weight * std::log(std::max(factor, 1.0)); }

void Hyperparameters::read_rope(layers::RopePairing pairing) {
  rope_pairing = pairing;
  rotated = keys.count("rope.dimension_count", key_length);
  if (rotated % 2 != 0 || rotated > key_length)
    keys.refuse("rope.dimension_count", fmt::format("an even number up to {}", key_length));
  keys.require("rope.dimension_count_swa", rotated, "RoPE of two lengths");
  window_rope = rope = scaled_rope(keys.positive("rope.freq_base", kUsualRopeBase));
}

void Hyperparameters::read_unscaled_window_rope(std::int64_t features) {
  window_rope = layers::rope_frequencies(features, keys.positive("rope.freq_base_swa", kUsualRopeBase));
  window_rope.magnitude = keys.positive("rope.scaling.attn_factor", 1);
}

layers::RopeFrequencies Hyperparameters::scaled_rope(double base) {
  layers::RopeFrequencies scaled = layers::rope_frequencies(rotated, base);
  scaled.magnitude = keys.positive("rope.scaling.attn_factor", 1);
  const std::int64_t trained = keys.count("context_length");
  std::int64_t original = keys.count("rope.scaling.original_context_length", 0, 0);
  if (original == 0) original = trained;
  const std::string scaling = keys.string("rope.scaling.type", "linear");
  if (scaling != "none" && scaling != "linear" && scaling != "yarn" && scaling != "longrope")
    keys.refuse("rope.scaling.type", "none, linear, yarn or longrope");
  double factor = keys.non_negative(keys.has("rope.scaling.factor") ? "rope.scaling.factor" : "rope.scale_linear", 0);
  if (factor == 0 || scaling == "none") factor = 1;
  if (scaling == "yarn") {
    apply_yarn(*this, base, factor, static_cast<double>(original), scaled);
  } else {
    for (float& frequency : scaled.frequencies) frequency /= static_cast<float>(factor);
  }

  if (file.find(kShortFactors) || file.find(kLongFactors)) {
    if (file.find(kFactors)) {
      throw io::bad_file(io::Cause::unknown_tensor, {file.name, std::string(kFactors)},
                         "a model with LongRoPE's factors has no use for it");
    }
    std::vector<float> stretched = divided(scaled.frequencies, file, kLongFactors);
    scaled.frequencies = divided(scaled.frequencies, file, kShortFactors);
    if (context > original && stretched != scaled.frequencies) {
      scaled.longest_unscaled = original;
      scaled.long_frequencies = std::move(stretched);
    }
    return scaled;
  }
  if (file.find(kFactors)) scaled.frequencies = divided(scaled.frequencies, file, kFactors);
  if (const double dynamic = keys.non_negative(kDynamicFactorKey, 0); dynamic > 0 && context > trained) {
    scaled.longest_unscaled = trained;
    scaled.dynamic_factor = dynamic;
  }
  return scaled;
}

bool holds_rope_factors(std::string_view name) {
  return name == kFactors || name == kShortFactors || name == kLongFactors;
}

}  // namespace planish::importer::models
