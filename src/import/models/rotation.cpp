#include "import/models/rotation.h"

#include <cmath>
#include <numbers>

#include "base/convert.h"

namespace planish::importer::models {
namespace {

constexpr std::string_view kFactors = "rope_freqs.weight";
constexpr std::string_view kShortFactors = "rope_factors_short.weight";
constexpr std::string_view kLongFactors = "rope_factors_long.weight";

/// Slow pairs are stretched by `factor`, fast ones are kept, and those between are blended.
void apply_yarn(GgufKeys& keys, double base, double factor, double original, Rotation& rotation) {
  if (base <= 1) keys.refuse("rope.freq_base", "more than 1 for YaRN");
  keys.require("rope.scaling.yarn_ext_factor", 1, "a partial YaRN");
  keys.require("rope.scaling.yarn_log_multiplier", 0, "DeepSeek's YaRN");
  const auto pairs = static_cast<double>(rotation.frequencies.size());
  const auto pair_that_turns = [&](double times) {
    return pairs * std::log(original / (times * 2 * std::numbers::pi)) / std::log(base);
  };
  const bool truncates = keys.flag("rope.scaling.yarn_truncate", true);
  const double fast = pair_that_turns(keys.positive("rope.scaling.yarn_beta_fast", 32));
  const double slow = pair_that_turns(keys.positive("rope.scaling.yarn_beta_slow", 1));
  const double low = std::max(truncates ? std::floor(fast) : fast, 0.0);
  const double high = std::min(truncates ? std::ceil(slow) : slow, 2 * pairs - 1);
  double pair = 0;
  for (float& frequency : rotation.frequencies) {
    const double stretched = std::clamp((pair++ - low) / (high == low ? 1e-3 : high - low), 0.0, 1.0);
    frequency *= static_cast<float>(stretched / factor + 1 - stretched);
  }
  // llama.cpp's converter stores transformers' attention_factor under this key. It also stores DeepSeek's attn_factor
  // there, the inverse of the usual magnitude, which neither llama.cpp nor transformers applies.
  const double usual = yarn_magnitude(factor);
  const double given = keys.positive("rope.scaling.yarn_attn_factor", usual);
  rotation.magnitude *= std::abs(given * usual - 1) < 1e-6 ? usual : given;
}

std::vector<float> divided(std::vector<float> frequencies, const io::TensorFile& file, std::string_view name) {
  const Tensor divisors = convert(file.fetch(name, {std::ssize(frequencies)}), DType::f32);
  for (std::size_t i = 0; i < frequencies.size(); ++i) {
    const float divisor = divisors.values<float>()[i];
    if (divisor <= 0 || std::isnan(divisor)) {
      throw io::FormatError(io::Cause::malformed, {file.name, std::string(name)},
                            "it holds {}; expected positive factors", divisor);
    }
    frequencies[i] /= divisor;
  }
  return frequencies;
}

}  // namespace

double yarn_magnitude(double factor, double weight) { return 1 + 0.1 * weight * std::log(std::max(factor, 1.0)); }

Rotation plain_rotation(std::int64_t turned, double base) {
  Rotation rotation;
  // In f32, as models are trained.
  for (std::int64_t i = 0; i < turned; i += 2)
    rotation.frequencies.push_back(
        1 / std::pow(static_cast<float>(base), static_cast<float>(i) / static_cast<float>(turned)));
  return rotation;
}

Rotation scaled_rotation(const io::TensorFile& file, GgufKeys& keys, std::int64_t turned, double base,
                         std::int64_t context) {
  Rotation rotation = plain_rotation(turned, base);
  rotation.magnitude = keys.positive("rope.scaling.attn_factor", 1);
  const std::int64_t trained = keys.count("context_length");
  std::int64_t original = keys.count("rope.scaling.original_context_length", 0, 0);
  if (original == 0) original = trained;
  const std::string scaling = keys.string("rope.scaling.type", "linear");
  if (scaling != "none" && scaling != "linear" && scaling != "yarn" && scaling != "longrope")
    keys.refuse("rope.scaling.type", "none, linear, yarn or longrope");
  double factor = keys.non_negative(keys.has("rope.scaling.factor") ? "rope.scaling.factor" : "rope.scale_linear", 0);
  if (factor == 0 || scaling == "none") factor = 1;
  if (scaling == "yarn") {
    apply_yarn(keys, base, factor, static_cast<double>(original), rotation);
  } else {
    for (float& frequency : rotation.frequencies) frequency /= static_cast<float>(factor);
  }

  if (file.find(kShortFactors) || file.find(kLongFactors)) {
    if (file.find(kFactors)) {
      throw io::FormatError(io::Cause::unknown_tensor, {file.name, std::string(kFactors)},
                            "a model with LongRoPE's factors has no use for it");
    }
    std::vector<float> stretched = divided(rotation.frequencies, file, kLongFactors);
    rotation.frequencies = divided(rotation.frequencies, file, kShortFactors);
    if (context > original && stretched != rotation.frequencies) {
      rotation.longest_unstretched = original;
      rotation.long_frequencies = std::move(stretched);
    }
    return rotation;
  }
  if (file.find(kFactors)) rotation.frequencies = divided(rotation.frequencies, file, kFactors);
  if (const double dynamic = keys.non_negative(kDynamicFactorKey, 0); dynamic > 0 && context > trained) {
    rotation.longest_unstretched = trained;
    rotation.dynamic_factor = dynamic;
  }
  return rotation;
}

bool holds_rope_factors(std::string_view name) {
  return name == kFactors || name == kShortFactors || name == kLongFactors;
}

}  // namespace planish::importer::models
