// Rotary position embeddings (RoPE), for ONNX's operators and the language models alike.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/graph/graph.h"

namespace planish::layers {

/// Which two of a head's 2n rotated features form pair i.
enum class RopePairing : std::uint8_t {
  halves,       ///< Features i and n + i.
  interleaved,  ///< Features 2i and 2i + 1.
};

/// The cosine and the sine of each pair's angle. The last axis counts the pairs.
struct RopeTables {
  graph::Value cosines;
  graph::Value sines;
};

/// Rotates the first 2n features along the last axis of `x`, for tables of n pairs, and keeps the others. The tables
/// have the rank of `x`, and their other axes broadcast against its own.
graph::Value rope(graph::Value x, const RopeTables& tables, RopePairing pairing = RopePairing::halves);

/// How a position becomes angles. Static scalings (linear, YaRN) are already part of `frequencies`.
struct RopeFrequencies {
  std::vector<float> frequencies;  ///< Radians a position, for each pair.
  double magnitude = 1;            ///< Multiplies cosines and sines.

  /// If positive, all positions of a longer sequence take other frequencies, in one of the two ways below.
  std::int64_t longest_unscaled = 0;
  std::vector<float> long_frequencies;  ///< LongRoPE has a second set.
  double dynamic_factor = 0;            ///< Dynamic NTK scaling raises the base with the length.
};

/// The unscaled frequencies of `rotated` features: base^(-2i / rotated).
RopeFrequencies rope_frequencies(std::int64_t rotated, double base);

/// Tables of f32[rows, 1, pairs] for the i64[rows] `positions`, which suit heads of [rows, heads, features].
/// `length` is the length of the sequence once this call's rows have joined it: an i64 of rank 0, or one for each row.
RopeTables rope_tables(const RopeFrequencies& rope, graph::Value positions, graph::Value length);

}  // namespace planish::layers
