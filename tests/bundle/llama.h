// A Llama in Q4_0 whose weights come from seeds, so that a bundle need not carry them.
#pragma once

#include "ir/graph/graph.h"

namespace planish::test {

struct LlamaShape {
  std::int64_t layers;
  std::int64_t width;
  std::int64_t hidden;
  std::int64_t heads;
  std::int64_t kv_heads;
  std::int64_t vocabulary;
  std::int64_t context;
};

/// The importer's graph. No tensor is drawn until it is read.
graph::GraphPtr seeded_llama(const LlamaShape& shape);

/// The weights that each token reads, as a GGUF file holds them: all but the table of embeddings.
std::uint64_t weight_bytes_per_token(const LlamaShape& shape);

}  // namespace planish::test
