// Attention as models use it: over a KV cache, with grouped-query attention (GQA) and the usual changes to its scores.
#pragma once

#include <cstdint>
#include <string>

#include "ir/graph/sequences.h"

namespace planish::layers {

using ops::SequenceRows;

struct CachedAttentionOptions {
  double scale = 1;
  double soft_cap = 0;        ///< If positive, scores become soft_cap * tanh(score / soft_cap).
  std::int64_t window = 0;    ///< If positive, a position sees only that many, itself included.
  graph::Value alibi_slopes;  ///< f32[heads], or none. Each score loses its head's slope times the distance.
  DType cache = DType::f32;   ///< The type of the KV cache: f32, or f16.
};

/// Writes this call's `keys` and `values` into the KV cache called `name`, and returns the causal attention of
/// `queries`, f32[rows, heads, depth], over that cache. Keys and values may have fewer heads (GQA), each of which
/// serves consecutive heads of `queries`. No two caches of a graph share a name.
graph::Value cached_attention(const std::string& name, graph::Value queries, graph::Value keys, graph::Value values,
                              const SequenceRows& rows, const CachedAttentionOptions& options);

}  // namespace planish::layers
