// Seeded random arrays. A key gives the bits that it gives in MLX.
#pragma once

#include "planish/array.h"

#pragma GCC visibility push(default)
namespace planish::random {

/// Without a key, a function draws one from a sequence that the whole process shares, and that `seed` restarts.
using Key = std::optional<array>;

void seed(std::uint64_t seed);
/// Makes a key, which is a uint32[2].
array key(std::uint64_t seed);
/// Derives `num` keys that are independent of each other, as a uint32[num, 2].
array split(const array& key, std::int64_t num = 2);

/// In [low, high).
array uniform(const Operand& low = 0, const Operand& high = 1, const Extents& shape = {}, Dtype dtype = float32,
              const Key& key = {});
array normal(const Extents& shape = {}, Dtype dtype = float32, const Operand& loc = 0, const Operand& scale = 1,
             const Key& key = {});
array randint(const Operand& low, const Operand& high, const Extents& shape = {}, Dtype dtype = int32,
              const Key& key = {});
/// By default, the shape is that of `p`.
array bernoulli(const Operand& p = 0.5, const std::optional<Extents>& shape = {}, const Key& key = {});
/// Standard normal numbers from `lower` to `upper`. By default, the shape is the one that the bounds broadcast to.
array truncated_normal(const Operand& lower, const Operand& upper, const std::optional<Extents>& shape = {},
                       Dtype dtype = float32, const Key& key = {});
array gumbel(const Extents& shape = {}, Dtype dtype = float32, const Key& key = {});
array laplace(const Extents& shape = {}, Dtype dtype = float32, const Operand& loc = 0, const Operand& scale = 1,
              const Key& key = {});

/// Positions along `axis`, as uint32, with the probabilities softmax(logits). The other axes broadcast to `shape`, and
/// by default are the shape.
array categorical(const array& logits, int axis = -1, const std::optional<Extents>& shape = {}, const Key& key = {});
/// As `categorical`, with a last axis of `count` samples from each distribution.
array categorical_samples(const array& logits, std::int64_t count, int axis = -1, const Key& key = {});

/// The numbers below `count` in a random order, as uint32.
array permutation(std::int64_t count, const Key& key = {});
array permutation(const array& x, int axis = 0, const Key& key = {});

}  // namespace planish::random
#pragma GCC visibility pop
