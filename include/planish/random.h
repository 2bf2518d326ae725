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

}  // namespace planish::random
#pragma GCC visibility pop
