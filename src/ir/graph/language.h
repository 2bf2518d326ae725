// Attention over a KV cache.
#pragma once

#include "ir/graph/ops.h"
#include "ir/graph/sequences.h"

namespace planish::ops {

extern const OpDef kCachedAttention;

struct Attention {
  double scale = 1;
  double score_limit = 0;    ///< If positive, scores become limit * tanh(score / limit).
  std::int64_t window = 0;   ///< If positive, a position sees only that many, itself included.
  Value slopes;              ///< f32[heads], or none. Each score loses its head's slope times the distance.
  DType cache = DType::f32;  ///< Or f16, which exact code does not use.
};

/// Causal attention of `queries`, [positions, heads, depth], over the `keys` and `values` of this run and of the
/// session's earlier runs. Those may have fewer heads, each of which serves consecutive heads of `queries`.
Value cached_attention(Value queries, Value keys, Value values, const Attention& attention);
Attention attention_of(const graph::Node& node);

}  // namespace planish::ops
