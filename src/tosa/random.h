// Random distributions. C++ fixes its engines but not its distributions, so these give libstdc++'s values anywhere.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <random>

namespace planish::tosa {

/// std::mt19937_64, at several times libstdc++'s speed: it refills without a branch, so the loops are vectorised.
class Twister {
 public:
  static constexpr std::size_t kWords = std::mt19937_64::state_size;

  explicit Twister(std::uint64_t seed) {
    for (std::size_t i = 0; i < kWords; ++i) {
      state_[i] = seed;
      seed = Standard::initialization_multiplier * (seed ^ seed >> 62) + i + 1;
    }
  }

  static constexpr std::uint64_t max() { return UINT64_MAX; }

  std::uint64_t operator()() {
    if (next_ == kWords) refill();
    return outputs_[next_++];
  }

  /// The next kWords outputs, for a caller that takes none singly.
  const std::array<std::uint64_t, kWords>& next_round() {
    refill();
    return outputs_;
  }

 private:
  using Standard = std::mt19937_64;

  void refill();

  std::array<std::uint64_t, kWords + 1> state_;  ///< The last is the next round's first.
  std::array<std::uint64_t, kWords> outputs_;
  std::size_t next_ = kWords;
};

template <class Real>
Real below_one(Real value) {
  return value < 1 ? value : 1 - std::numeric_limits<Real>::epsilon() / 2;
}

/// Converts in halves, since x86 would branch on the highest bit, and mispredict half the time.
inline double to_double(std::uint64_t bits) {
  return static_cast<double>(static_cast<std::uint32_t>(bits >> 32)) * 0x1p32 + static_cast<std::uint32_t>(bits);
}

inline float unit_float(std::uint64_t bits) {
  // Halving fits a signed conversion. The lowest bit is kept as a sticky bit, which rounds alike except for small
  // numbers.
  const auto half = static_cast<std::int64_t>(bits >> 1 | (bits & 1));
  return below_one(bits >> 32 == 0 ? static_cast<float>(static_cast<std::uint32_t>(bits)) * 0x1p-64F
                                   : static_cast<float>(half) * 0x1p-63F);
}

inline double unit_double(std::uint64_t bits) { return below_one(to_double(bits) * 0x1p-64); }

inline double unit_double(std::mt19937& engine) {
  const std::uint64_t low = engine();
  return unit_double(low | std::uint64_t{engine()} << 32);
}

/// From `lowest` to `highest`, which are less than 2^63 apart.
template <class Engine>
std::int64_t draw_integer(Engine& engine, std::int64_t lowest, std::int64_t highest) {
  constexpr int kBits = std::bit_width(Engine::max());
  const std::uint64_t span = highest - lowest;
  if constexpr (kBits < 64) {
    while (span > Engine::max()) {
      const std::uint64_t high = draw_integer(engine, 0, static_cast<std::int64_t>(span >> kBits));
      const std::uint64_t value = (high << kBits) + engine();
      if (value <= span) return lowest + static_cast<std::int64_t>(value);
    }
  }
  const std::uint64_t count = span + 1;
  while (true) {
    const __uint128_t product = __uint128_t{engine()} * count;
    const std::uint64_t low = static_cast<std::uint64_t>(product) & Engine::max();
    if (low >= count || low >= (Engine::max() - span) % count)
      return lowest + static_cast<std::int64_t>(product >> kBits);
  }
}

}  // namespace planish::tosa
