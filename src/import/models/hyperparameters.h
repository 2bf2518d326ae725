#pragma once

#include "import/models/rotation.h"
#include "io/tensors/tensor_file.h"

namespace planish::importer::models {

inline constexpr std::int64_t kMostLayers = 1 << 16;
inline constexpr std::int64_t kLongestHead = 4096;
inline constexpr double kUsualAlibiBias = 8;
inline constexpr double kGemma2ScoreLimit = 50;
inline constexpr double kGemma2LogitLimit = 30;

/// Which elements of a head turn together.
enum class Pairing : std::uint8_t { none, halves, neighbours };

/// What sets an architecture apart, beyond what its tensors and metadata say.
struct Architecture {
  std::string_view name;
  Pairing pairing;
  std::string_view activation;
  bool is_gated = false;
  bool centres = false;      ///< Its norms are layer norms, not RMS norms.
  bool is_parallel = false;  ///< Attention and the feed-forward network read the same input.
  bool is_gemma = false;     ///< Embeddings are scaled, and each branch has a norm at its end too.
  bool norms_heads = false;  ///< Of queries and keys.
  bool learns_positions = false;
  bool fuses_inputs = false;            ///< Queries, keys and values usually come from one matrix.
  std::int64_t window_period = 0;       ///< If positive, the last of so many layers has no sliding window.
  std::string_view needed_biases = {};  ///< The layers that must have a bias, with spaces between.
};

/// Whether a layer has the sliding window, if the last of each `period` has not. With a period of 0 all have.
inline bool slides_in_period(std::int64_t layer, std::int64_t period) {
  return period == 0 || (layer + 1) % period != 0;
}

std::span<const Architecture> architectures();
/// Throws UserError, naming `source`.
const Architecture& find_architecture(std::string_view name, const std::string& source);

struct Hyperparameters {
  /// Reads a model with GGUF's keys and names. A `context` of 0 is the model's own. Throws UserError, also
  /// for a key that is unknown.
  Hyperparameters(const io::TensorFile& file, std::int64_t wanted_context);

  /// Or 0.
  std::int64_t window_of(std::int64_t layer) const { return slides[layer] ? window : 0; }
  /// The scale of attention's scores if the file gives none.
  double usual_score_scale() const;

  Architecture architecture;
  std::int64_t context;
  std::int64_t vocabulary;
  std::int64_t width;
  std::int64_t hidden;
  std::int64_t layers;
  std::int64_t heads;
  std::int64_t key_heads;
  std::int64_t key_length;
  std::int64_t value_length;
  std::int64_t window;
  std::vector<bool> slides;
  std::string activation;
  double epsilon;
  double score_scale;
  double score_limit;
  double logit_limit;
  double alibi_bias;
  double projection_limit;  ///< Clamps queries, keys and values, unless it is 0.
  Rotation rotation;
  Rotation window_rotation;
};

}  // namespace planish::importer::models
