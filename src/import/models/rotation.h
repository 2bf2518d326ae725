// Rotary positions, from GGUF's keys and tensors.
#pragma once

#include "import/models/gguf_keys.h"

namespace planish::importer::models {

inline constexpr double kUsualBase = 10000;
/// GGUF has no key of its own for dynamic NTK scaling.
inline constexpr std::string_view kDynamicFactorKey = "planish.rope.dynamic_factor";

struct Rotation {
  std::vector<float> frequencies;  ///< One for each pair that turns.
  double magnitude = 1;

  /// If positive, a longer sequence turns all its positions by other frequencies, in one of these two ways.
  std::int64_t longest_unstretched = 0;
  std::vector<float> long_frequencies;  ///< LongRoPE has a second set.
  double dynamic_factor = 0;            ///< Dynamic NTK scaling raises the base with the length.
};

/// What YaRN multiplies queries and keys by when it stretches by `factor`.
double yarn_magnitude(double factor, double weight = 1);

/// For the first `turned` elements of a head.
Rotation plain_rotation(std::int64_t turned, double base);
/// The same with the file's scaling, for sequences of up to `context` tokens. Throws UserError.
Rotation scaled_rotation(const io::TensorFile& file, GgufKeys& keys, std::int64_t turned, double base,
                         std::int64_t context);
/// Whether `scaled_rotation` reads the tensor of this name.
bool holds_rope_factors(std::string_view name);

}  // namespace planish::importer::models
