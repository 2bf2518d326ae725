// The arithmetic of base/half.h, as generated code.
#include "ir/loop/convert.h"

namespace planish::loop {
namespace {

constexpr std::uint32_t kInfinity = 0x7f800000;
constexpr std::uint32_t kMagnitude = 0x7fffffff;
constexpr std::uint32_t kRebias = (127U - 15U) << 23;

PrimExpr word(std::uint32_t value) { return integer_literal({ElementType::u32}, value); }
PrimExpr reinterpret(const PrimExpr& value, ElementType to) { return bit_cast(value, {to, value.lanes()}); }

PrimExpr widen(Builder& builder, const PrimExpr& half) {
  if (builder.is_in_launch() && half.type().element == ElementType::f16)
    return intrinsic("f32_of_f16", {ElementType::f32, half.lanes()}, {half});
  const PrimExpr bits = builder.let(cast(reinterpret(half, ElementType::u16), ElementType::u32));
  if (half.type().element == ElementType::bf16) return reinterpret(shift_left(bits, word(16)), ElementType::f32);
  const PrimExpr magnitude = builder.let(shift_left(bits & word(0x7fff), word(13)));
  const PrimExpr normal = magnitude + select(less(magnitude, word(0x7c00 << 13)), word(kRebias), word(2 * kRebias));
  const PrimExpr steps = cast(reinterpret(bits & word(0x3ff), ElementType::i32), ElementType::f32);
  const PrimExpr subnormal = reinterpret(steps * literal({ElementType::f32}, 0x1p-24), ElementType::u32);
  const PrimExpr sign = shift_left(bits & word(0x8000), word(16));
  return reinterpret(select(less(magnitude, word(0x400 << 13)), subnormal, normal) | sign, ElementType::f32);
}

PrimExpr to_bf16_bits(const PrimExpr& bits, const PrimExpr& magnitude) {
  const PrimExpr rounded = bits + word(0x7fff) + (shift_right(bits, word(16)) & word(1));
  return shift_right(select(less(word(kInfinity), magnitude), bits | word(0x400000), rounded), word(16));
}

PrimExpr to_f16_bits(const PrimExpr& bits, const PrimExpr& magnitude) {
  const PrimExpr shifted = reinterpret(magnitude, ElementType::f32) + literal({ElementType::f32}, 0.5);
  const PrimExpr subnormal = reinterpret(shifted, ElementType::u32) - word(0x3f000000);
  const PrimExpr odd = shift_right(magnitude, word(13)) & word(1);
  const PrimExpr normal = shift_right(magnitude - word(kRebias - 0xfff) + odd, word(13));
  const PrimExpr finite = select(less(magnitude, word((127 - 14) << 23)), subnormal, normal);
  const PrimExpr not_finite = select(less(word(kInfinity), magnitude), word(0x7e00), word(0x7c00));
  return select(less(magnitude, word((127 + 16) << 23)), finite, not_finite) |
         (shift_right(bits, word(16)) & word(0x8000));
}

/// An inexact result gets an odd last bit, so that rounding it again is the same as rounding once.
PrimExpr round_to_odd_bits(Builder& builder, const PrimExpr& wide) {
  const PrimExpr nearest = builder.let(cast(wide, ElementType::f32));
  const PrimExpr kept = builder.let(abs(cast(nearest, ElementType::f64)));
  const PrimExpr too_large = builder.let(less(abs(wide), kept));
  const PrimExpr truncated = reinterpret(nearest, ElementType::u32) - cast(too_large, ElementType::u32);
  return truncated | cast(too_large | less(kept, abs(wide)), ElementType::u32);
}

}  // namespace

PrimExpr convert(Builder& builder, const PrimExpr& value, ElementType to) {
  const ElementType from = value.type().element;
  if (from == to) return value;
  if (is_half(from)) return convert(builder, widen(builder, value), to);
  if (!is_half(to)) return cast(value, to);
  const bool fits_f32 = from == ElementType::f32 || size_of(from) <= 2;
  if (builder.is_in_launch() && fits_f32)
    return intrinsic(to == ElementType::f16 ? "f16_of_f32" : "bf16_of_f32", {to, value.lanes()},
                     {cast(value, ElementType::f32)});
  const PrimExpr bits = builder.let(fits_f32 ? reinterpret(cast(value, ElementType::f32), ElementType::u32)
                                             : round_to_odd_bits(builder, builder.let(cast(value, ElementType::f64))));
  const PrimExpr magnitude = builder.let(bits & word(kMagnitude));
  return reinterpret(cast((to == ElementType::f16 ? to_f16_bits : to_bf16_bits)(bits, magnitude), ElementType::u16),
                     to);
}

}  // namespace planish::loop
