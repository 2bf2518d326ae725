// The layers of a transformer on lazy arrays, with the names and the types of MLX. See docs/array-layers.md.
// Each works in float32, or float64 for that type, and rounds its result once.
#pragma once

#include "planish/array.h"

#pragma GCC visibility push(default)
namespace planish::fast {

// Both normalise the last axis. `weight` and `bias` are vectors of its length.
array rms_norm(const array& x, const std::optional<array>& weight, double eps);
array layer_norm(const array& x, const std::optional<array>& weight, const std::optional<array>& bias, double eps);

/// At position p, pair i turns by (offset + p) * scale / freqs[i] radians. Give either `base` or `freqs`.
struct RopeOptions {
  bool traditional = false;         ///< Pairs features 2i and 2i + 1, and not i and dims / 2 + i.
  std::optional<double> base = {};  ///< Stands for freqs[i] = base^(2i / dims).
  double scale = 1;
  Operand offset = 0;  ///< An integer, or an array with one integer or with one for each entry of the batch.
  std::optional<array> freqs = {};
};

/// Rotary position embedding of the first `dims` features of `x`, which is [batch, ..., positions, features].
array rope(const array& x, std::int64_t dims, const RopeOptions& options);

/// The mask that hides later keys from each query. The last query has the position of the last key.
struct CausalMask {};

struct AttentionOptions {
  /// An array broadcasts to [batch, heads, queries, keys]. One of bool hides keys where it is false, and any other is
  /// added to the scores.
  std::variant<std::monostate, CausalMask, array> mask = {};
  /// Unless this is -1, a query sees only the keys that are fewer than this many positions from its own.
  std::int64_t window_size = -1;
  /// For each head, the score of one more key, whose value is zero.
  std::optional<array> sinks = {};
  /// Refuses float64, the one type whose scores are stored whole.
  bool force_fused = false;
};

/// softmax(scale * q k^T + mask) v, for `q` of [batch, heads, queries, depth], `k` of [batch, kv_heads, keys, depth]
/// and `v` of [batch, kv_heads, keys, width]. Each head of `k` and `v` serves heads / kv_heads consecutive heads of
/// `q`. A query that sees no key gives zeros.
array scaled_dot_product_attention(const array& q, const array& k, const array& v, double scale,
                                   const AttentionOptions& options = {});

}  // namespace planish::fast
#pragma GCC visibility pop
