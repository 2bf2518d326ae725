// Graphs of attention that the tests of CPUs and of GPUs share.
#pragma once

#include "support/random_graph.h"

namespace planish::test {

graph::Value integer_input(Case& made, const Extents& shape, const Extents& numbers);

/// A causal window over a past and new keys, with GQA, ALiBi, a soft cap, sinks and f16 values. So many queries are
/// new.
void dense_attention(Case& made, std::int64_t queries);
/// Paged and ragged keys, for a call that has sequences of one query and of many.
void attention_over_sequences(Case& made);
void cache_updates(Case& made);

}  // namespace planish::test
