#include "base/minifloat.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"

namespace planish {

Minifloat::Layout Minifloat::layout_of(ElementType dtype) {
  switch (dtype) {
    case ElementType::f8e4m3: return {4, 3, 7, Specials::nan_is_all_ones};
    case ElementType::f8e5m2: return {5, 2, 15, Specials::ieee};
    case ElementType::f8e4m3fnuz: return {4, 3, 8, Specials::nan_is_negative_zero};
    case ElementType::f8e5m2fnuz: return {5, 2, 16, Specials::nan_is_negative_zero};
    case ElementType::f8e8m0: return {8, 0, 127, Specials::power_of_two};
    case ElementType::f6e2m3: return {2, 3, 1, Specials::none};
    case ElementType::f6e3m2: return {3, 2, 3, Specials::none};
    case ElementType::f4e2m1: return {2, 1, 1, Specials::none};
    default: throw InternalError("{} is not a minifloat", name_of(dtype));
  }
}

Minifloat::Minifloat(ElementType dtype)
    : layout_(layout_of(dtype)), sign_bit_(1U << (layout_.exponent_bits + layout_.mantissa_bits)) {}

float Minifloat::decode(std::uint8_t code) const {
  constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
  const auto [exponent_bits, mantissa_bits, bias, specials] = layout_;
  if (specials == Specials::power_of_two) return code == 0xff ? kNaN : std::ldexp(1.0F, code - bias);
  const unsigned magnitude = code & (sign_bit_ - 1);
  const auto exponent = static_cast<int>(magnitude >> mantissa_bits);
  const unsigned mantissa = magnitude & ((1U << mantissa_bits) - 1);
  const unsigned significand = exponent == 0 ? mantissa : mantissa | 1U << mantissa_bits;
  float value = std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - bias - mantissa_bits);
  if (specials == Specials::ieee && exponent == (1 << exponent_bits) - 1) {
    value = mantissa == 0 ? std::numeric_limits<float>::infinity() : kNaN;
  }
  if (specials == Specials::nan_is_all_ones && magnitude == sign_bit_ - 1) value = kNaN;
  if (specials == Specials::nan_is_negative_zero && code == sign_bit_) value = kNaN;
  return (code & sign_bit_) != 0 ? -value : value;
}

std::uint8_t Minifloat::encode(float value) const {
  const auto [exponent_bits, mantissa_bits, bias, specials] = layout_;
  if (specials == Specials::power_of_two) {
    if (!std::isfinite(value) || value <= 0) return 0xff;
    const int exponent = std::ilogb(value);
    return static_cast<std::uint8_t>(std::max(exponent + bias + (std::ldexp(value, -exponent) >= 1.5F ? 1 : 0), 0));
  }
  const unsigned all_ones = sign_bit_ - 1;
  const unsigned sign = std::signbit(value) ? sign_bit_ : 0;
  if (std::isnan(value)) {
    const bool has_signed_nan = specials == Specials::ieee || specials == Specials::nan_is_all_ones;
    return static_cast<std::uint8_t>(has_signed_nan ? sign | all_ones : sign_bit_);
  }
  // Codes count up with the value, so a mantissa that rounds up carries into the exponent by itself.
  const float size = std::min(std::abs(value), std::numeric_limits<float>::max());
  const int exponent = std::max(std::ilogb(std::max(size, std::numeric_limits<float>::min())), 1 - bias);
  unsigned magnitude = (static_cast<unsigned>(exponent + bias - 1) << mantissa_bits) +
                       static_cast<unsigned>(std::nearbyint(std::ldexp(size, mantissa_bits - exponent)));
  if (specials == Specials::nan_is_negative_zero) {
    if (magnitude > all_ones) return static_cast<std::uint8_t>(sign_bit_);
    if (magnitude == 0) return 0;
  }
  magnitude = std::min(magnitude, specials == Specials::ieee ? all_ones >> mantissa_bits << mantissa_bits : all_ones);
  return static_cast<std::uint8_t>(sign | magnitude);
}

}  // namespace planish
