#pragma once

#include <bit>
#include <cstdint>

// Conversions between f32 and the bits of f16 and bf16. They round to nearest even, keep subnormals, and use only
// selects, so that loops over them vectorise on any target.
namespace planish {

inline float f16_to_f32(std::uint16_t bits) {
  constexpr std::uint32_t kRebias = (127U - 15U) << 23;
  const std::uint32_t magnitude = (bits & 0x7fffU) << 13;
  const std::uint32_t normal = magnitude + (magnitude >= 0x7c00U << 13 ? 2 * kRebias : kRebias);
  const auto subnormal = std::bit_cast<std::uint32_t>(static_cast<float>(bits & 0x3ff) * 0x1p-24F);
  return std::bit_cast<float>((magnitude < 0x400U << 13 ? subnormal : normal) | (bits & 0x8000U) << 16);
}

inline std::uint16_t f32_to_f16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t magnitude = bits & 0x7fffffffU;
  // Floats next to 0.5 are 2^-24 apart, as f16's subnormals are, so the addition does the rounding.
  const std::uint32_t subnormal = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
  const std::uint32_t normal = (magnitude - ((127U - 15U) << 23) + 0xfffU + (magnitude >> 13 & 1U)) >> 13;
  const std::uint32_t not_finite = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
  const std::uint32_t finite = magnitude < std::bit_cast<std::uint32_t>(0x1p-14F) ? subnormal : normal;
  return static_cast<std::uint16_t>((magnitude < std::bit_cast<std::uint32_t>(0x1p16F) ? finite : not_finite) |
                                    (bits >> 16 & 0x8000U));
}

inline float bf16_to_f32(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

inline std::uint16_t f32_to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
  return static_cast<std::uint16_t>((is_nan ? bits | 0x400000U : bits + 0x7fffU + (bits >> 16 & 1U)) >> 16);
}

}  // namespace planish
