#pragma once

#include "import/models/family.h"
#include "import/models/gguf_keys.h"
#include "ir/layers/rope.h"

namespace planish::importer::models {

inline constexpr std::int64_t kMostLayers = 1 << 16;
inline constexpr std::int64_t kLongestHead = 4096;
inline constexpr double kUsualRopeBase = 10000;
/// GGUF has no key of its own for dynamic NTK scaling.
inline constexpr std::string_view kDynamicFactorKey = "planish.rope.dynamic_factor";

/// The sliding window of a GGUF file that has no keys for it.
struct WindowDefaults {
  std::int64_t length = 0;
  std::int64_t period = 0;  ///< If positive, the last of each so many layers has no window.
};

inline bool slides_in_period(std::int64_t layer, std::int64_t period) {
  return period == 0 || (layer + 1) % period != 0;
}

/// A model's settings, from GGUF's keys. The file must outlive this. Each function throws Error for a bad key.
struct Hyperparameters {
  /// Reads the keys that all families have, and calls the family's `read_keys`. Then refuses any key that is unknown.
  /// A `wanted_context` of 0 is the model's own.
  Hyperparameters(const io::TensorFile& source, std::int64_t wanted_context);

  // For `read_keys` to call.
  void read_windows(const WindowDefaults& defaults);
  /// The same for a family in which llama.cpp applies no window.
  void read_windows();
  void read_score_scale();
  /// Gives every layer the file's experts, if it has any. Without a key for their length, they have `usual_hidden`.
  void read_experts(std::int64_t usual_hidden);
  /// Gives every layer the file's RoPE.
  void read_rope(layers::RopePairing pairing = layers::RopePairing::halves);
  /// After `read_rope`: the frequencies for another base, with the file's scaling.
  layers::RopeFrequencies scaled_rope(double base);
  /// After `read_rope`: gives the layers that have a window a base of their own, and none of the scaling.
  void read_unscaled_window_rope(std::int64_t features);
  /// If the file has `key` and its value `matters`, records that llama.cpp would run the model without it.
  void note_unfollowed(std::string_view key, bool matters = true);

  const io::TensorFile& file;
  const Family& family;
  GgufKeys keys;
  std::vector<std::string> unfollowed_keys;

  std::int64_t context = 0;
  std::int64_t vocabulary = 0;
  std::int64_t width = 0;
  std::int64_t layers = 0;
  std::int64_t sharing_layers = 0;     ///< So many of the last layers attend to the KV caches of earlier ones.
  std::int64_t predicting_layers = 0;  ///< These follow the `layers`, guess further tokens, and are not run.
  Extents hidden;                      ///< For each layer, the length of its MLP's hidden layer.
  std::int64_t heads = 0;
  Extents kv_heads;  ///< For each layer. One without attention may have 0.
  std::int64_t key_length = 0;
  std::int64_t value_length = 0;
  std::int64_t window_head_length = 0;  ///< If positive, both lengths in the layers that have a window.
  std::string activation;
  double epsilon = 0;
  double score_scale = 0;

  // A 0 turns each of these off.
  double score_cap = 0;
  double logit_cap = 0;
  double alibi_bias = 0;
  std::int64_t experts = 0;
  std::int64_t experts_used = 0;  ///< By each token.
  std::int64_t expert_hidden = 0;
  std::vector<std::int64_t> windows;  ///< The sliding window of each layer.
  std::int64_t rotated = 0;           ///< How many features of a head RoPE rotates.
  Extents has_rope;                   ///< For each layer.
  layers::RopePairing rope_pairing = layers::RopePairing::halves;
  bool truncates_yarn = true;  ///< For a file that does not say.
  layers::RopeFrequencies rope;
  layers::RopeFrequencies window_rope;  ///< For the layers that have a window.
};

/// What YaRN multiplies queries and keys by when it stretches the context by `factor`.
double yarn_magnitude(double factor, double weight = 1);
/// True for the name of a tensor that `scaled_rope` reads.
bool holds_rope_factors(std::string_view name);

}  // namespace planish::importer::models
