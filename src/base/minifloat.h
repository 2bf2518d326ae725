#pragma once

#include <cstdint>

#include "base/dtype.h"

namespace planish {

/// A float type of 8 bits or fewer, as the OCP 8-bit and microscaling specifications and ONNX define them.
class Minifloat {
 public:
  explicit Minifloat(ElementType dtype);

  float decode(std::uint8_t code) const;
  /// Rounds to nearest even. An overflow gives infinity, or NaN if the type has no infinity, or else the largest value.
  std::uint8_t encode(float value) const;

 private:
  enum class Specials : std::uint8_t { ieee, nan_is_all_ones, nan_is_negative_zero, none, power_of_two };
  struct Layout {
    int exponent_bits;
    int mantissa_bits;
    int bias;
    Specials specials;
  };
  static Layout layout_of(ElementType dtype);

  Layout layout_;
  unsigned sign_bit_;
};

}  // namespace planish
