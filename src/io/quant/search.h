#pragma once

#include <array>
#include <cstdint>

// Finds the scale and offset with which `scale * code + offset` comes closest to a group of values.
namespace planish::io::quant {

/// Four groups are searched side by side, a lane each. That fills a vector without reordering any sum.
inline constexpr int kLanes = 4;
using Lanes = float __attribute__((vector_size(kLanes * sizeof(float))));

inline Lanes splat(float value) { return value - Lanes{}; }
inline Lanes lesser(Lanes a, Lanes b) { return a < b ? a : b; }
inline Lanes greater(Lanes a, Lanes b) { return a > b ? a : b; }
inline Lanes magnitude(Lanes a) { return greater(a, -a); }
inline Lanes divide_or_zero(Lanes a, Lanes b) { return b != 0 ? a / b : Lanes{}; }

/// The nearest whole number from `low` to `high`. NaN gives `low`.
inline Lanes nearest(Lanes value, float low, float high) {
  constexpr float kNoFraction = 0x1.8p23F;
  return lesser(greater(value, splat(low)), splat(high)) + kNoFraction - kNoFraction;
}

enum class Offset : std::uint8_t { none, any, not_positive };

/// A sum of squares. The weighted one counts large values more, since a plain fit clips them, and models suffer.
enum class FitError : std::uint8_t { plain, weighted };

struct Grid {
  int length;  ///< Values in a group.
  float lowest_code;
  float highest_code;
  Offset offset;
};

struct Fit {
  Lanes scale{};
  Lanes offset{};
  Lanes error{};

  void keep_better(const Fit& other) {
    const auto better = other.error < error;
    *this = {better ? other.scale : scale, better ? other.offset : offset, better ? other.error : error};
  }
};

class Groups {
 public:
  /// `values` holds the four groups one after another.
  Groups(const Grid& grid, const float* values);

  /// The fit that just reaches the extreme values. Its error is not filled in.
  Fit spanning() const;
  /// The best of many trials around `spanning`, each refined by weighted least squares.
  Fit search() const;
  /// With each value at its nearest code.
  Fit measure(Lanes scale, Lanes offset, FitError kind) const;
  /// Writes the four groups' codes one after another, adding `zero` to each.
  void encode(const Fit& fit, int zero, std::uint8_t* codes) const;

 private:
  Lanes code_of(Lanes value, Lanes inverse_scale, Lanes offset) const {
    return nearest((value - offset) * inverse_scale, grid_.lowest_code, grid_.highest_code);
  }
  Fit refine(Lanes scale, Lanes offset) const;

  Grid grid_;
  std::array<Lanes, 32> values_;
  std::array<Lanes, 32> weights_;
  Lanes total_weight_{};
  Lanes least_;
  Lanes most_;
  Lanes extreme_{};  ///< The first value of greatest magnitude.
};

}  // namespace planish::io::quant
