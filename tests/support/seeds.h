#pragma once

#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <numeric>
#include <vector>

#include "base/random.h"

namespace planish::test {

/// 0, 1, ... PLANISH_SEED=N replays one seed, and PLANISH_SEEDS=N tries that many instead of `count`.
inline std::vector<std::uint64_t> seeds(std::size_t count) {
  if (const char* only = std::getenv("PLANISH_SEED")) return {std::strtoull(only, nullptr, 10)};
  if (const char* many = std::getenv("PLANISH_SEEDS")) count = std::strtoull(many, nullptr, 10);
  std::vector<std::uint64_t> all(count);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

inline std::int64_t pick(Random& random, std::initializer_list<std::int64_t> choices) {
  return choices.begin()[random.below(std::ssize(choices))];
}

}  // namespace planish::test
