// Weights of f16 or bf16 as words: 16-bit integers, which x86 multiplies at up to twice the rate of f32.
#pragma once

#include "compiler/kernels/program.h"
#include "ir/graph/graph.h"

namespace planish::kernels {

/// By Cauchy and Schwarz, a block's sum fits 32 bits if the Euclidean norms of its codes stay within these. Both leave
/// room for rounding.
inline constexpr double kLargestWeightNorm = 65000;
inline constexpr double kLargestActivationNorm = 32700;

/// Returns whether kernels take these stored weights as words.
bool takes_words(graph::Value weights, const KernelOptions& options);

/// A panel holds `kWidth` rows of the weights, which are columns of the result, as a sequence of blocks. A block has an
/// f32 scale for each column, and then the codes as [length / 2, width, 2]. Each scale is a power of two, so only
/// weights far below their block's norm lose a bit. Stored libraries rely on these bytes, through `pack_words` in their
/// recipes.
class WordLayout {
 public:
  static constexpr std::int64_t kWidth = 64;
  /// Every block's length is a multiple of this.
  static constexpr std::int64_t kShortestBlock = 16;

  /// `weights` is [N, K] or [experts, N, K].
  explicit WordLayout(graph::Value weights);

  /// Of one expert.
  std::int64_t panels() const { return ceil_div(weights_.dim(-2).constant(), kWidth); }
  std::int64_t blocks() const { return weights_.dim(-1).constant() / length_; }
  /// The weights of one column in a block.
  std::int64_t length() const { return length_; }
  /// In 32-bit lanes.
  std::int64_t block_lanes() const { return kWidth * (1 + length_ / 2); }

  /// u8[experts * panels, bytes]
  graph::Value packed() const;
  Shape packed_shape() const;
  HostTensor pack(const HostTensor& weights) const;

 private:
  graph::Value weights_;
  std::int64_t length_;
};

}  // namespace planish::kernels
