// Attention as models use it: over a KV cache, with grouped-query attention (GQA) and the usual changes to its scores.
#pragma once

#include <cstdint>
#include <string>

#include "ir/graph/attention.h"
#include "ir/graph/sequences.h"

namespace planish::layers {

// Steps of a score modifier. Scores are [batch, heads, queries, keys], in a modifier's region or in the graph itself.

/// Adds a float mask, or puts minus infinity where a bool one is false.
graph::Value masked(graph::Value scores, graph::Value mask);
/// Puts minus infinity outside the `begin` and `end` of `operands`.
graph::Value masked_outside_ranges(graph::Value scores, const ops::AttentionOperands& operands,
                                   const ops::Capture& capture);
/// ALiBi: each score loses its head's slope, of f32[heads], times the distance of its key from the query's position,
/// of i64[queries].
graph::Value with_alibi(graph::Value scores, graph::Value slopes, graph::Value positions);

/// Softmax over the last axis, in which a row of nothing but minus infinity gives zeros.
graph::Value masked_softmax(graph::Value scores);

/// Attention for an operator that defines its `begin` and `end` as a mask. There a hidden key has the weight zero, so
/// a NaN or an infinity in its value still spoils the result. Kernels skip the hidden keys only if all of `hideable`,
/// the values that some query may not see, is finite.
graph::Value masking_attention(const ops::AttentionOperands& operands, const ops::ScoreModifier& modifier,
                               graph::Value hideable);

using ops::SequenceRows;

struct CachedAttentionOptions {
  double scale = 1;
  double soft_cap = 0;                   ///< If positive, scores become soft_cap * tanh(score / soft_cap).
  std::int64_t window = 0;               ///< If positive, a position sees only that many, itself included.
  graph::Value alibi_slopes;             ///< f32[heads], or none. Each score loses its head's slope times the distance.
  ElementType cache = ElementType::f32;  ///< Or f16, which the KV cache has unless the code is exact.
  graph::Value sinks = {};               ///< f32[heads], or none: the score of one more key, whose value is zero.
};

/// A KV cache with this call's keys and values in it.
struct KvCache {
  graph::Value keys;
  graph::Value values;
  /// The rows that attend to it. To attend with only some of them, gather their positions and sequences.
  SequenceRows rows;
  std::int64_t window = 0;
};

/// The first half of `cached_attention`, which takes the window and the cache's type from `options`. A cache with a
/// window lies in window pages.
KvCache write_kv_cache(const std::string& name, graph::Value keys, graph::Value values, const SequenceRows& rows,
                       const CachedAttentionOptions& options);
/// The second half, which several layers may apply to one cache. The window is the cache's.
graph::Value attend(graph::Value queries, const KvCache& cache, const CachedAttentionOptions& options);

/// Writes this call's `keys` and `values` into the KV cache called `name`, and returns the causal attention of
/// `queries`, f32[rows, heads, depth], over that cache. Keys and values may have fewer heads (GQA), each of which
/// serves consecutive heads of `queries`. No two caches of a graph share a name.
graph::Value cached_attention(const std::string& name, graph::Value queries, graph::Value keys, graph::Value values,
                              const SequenceRows& rows, const CachedAttentionOptions& options);

}  // namespace planish::layers
