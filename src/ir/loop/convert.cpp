// The arithmetic of base/half.h, as generated code.
#include "ir/loop/convert.h"

namespace planish::loop {
namespace {

constexpr std::uint32_t kInfinity = 0x7f800000;
constexpr std::uint32_t kMagnitude = 0x7fffffff;
constexpr std::uint32_t kRebias = (127U - 15U) << 23;

Expr word(std::uint32_t value) { return integer_literal({DType::u32}, value); }
Expr reinterpret(const Expr& value, DType to) { return bit_cast(value, {to, value.lanes()}); }

Expr widen(Builder& builder, const Expr& half) {
  const Expr bits = builder.let(cast(reinterpret(half, DType::u16), DType::u32));
  if (half.type().element == DType::bf16) return reinterpret(shift_left(bits, word(16)), DType::f32);
  const Expr magnitude = builder.let(shift_left(bits & word(0x7fff), word(13)));
  const Expr normal = magnitude + select(less(magnitude, word(0x7c00 << 13)), word(kRebias), word(2 * kRebias));
  const Expr steps = cast(reinterpret(bits & word(0x3ff), DType::i32), DType::f32);
  const Expr subnormal = reinterpret(steps * literal({DType::f32}, 0x1p-24), DType::u32);
  const Expr sign = shift_left(bits & word(0x8000), word(16));
  return reinterpret(select(less(magnitude, word(0x400 << 13)), subnormal, normal) | sign, DType::f32);
}

Expr to_bf16_bits(const Expr& bits, const Expr& magnitude) {
  const Expr rounded = bits + word(0x7fff) + (shift_right(bits, word(16)) & word(1));
  return shift_right(select(less(word(kInfinity), magnitude), bits | word(0x400000), rounded), word(16));
}

Expr to_f16_bits(const Expr& bits, const Expr& magnitude) {
  const Expr shifted = reinterpret(magnitude, DType::f32) + literal({DType::f32}, 0.5);
  const Expr subnormal = reinterpret(shifted, DType::u32) - word(0x3f000000);
  const Expr odd = shift_right(magnitude, word(13)) & word(1);
  const Expr normal = shift_right(magnitude - word(kRebias - 0xfff) + odd, word(13));
  const Expr finite = select(less(magnitude, word((127 - 14) << 23)), subnormal, normal);
  const Expr not_finite = select(less(word(kInfinity), magnitude), word(0x7e00), word(0x7c00));
  return select(less(magnitude, word((127 + 16) << 23)), finite, not_finite) |
         (shift_right(bits, word(16)) & word(0x8000));
}

/// An inexact result gets an odd last bit, so that rounding it again is the same as rounding once.
Expr round_to_odd_bits(Builder& builder, const Expr& wide) {
  const Expr nearest = builder.let(cast(wide, DType::f32));
  const Expr kept = builder.let(abs(cast(nearest, DType::f64)));
  const Expr too_large = builder.let(less(abs(wide), kept));
  const Expr truncated = reinterpret(nearest, DType::u32) - cast(too_large, DType::u32);
  return truncated | cast(too_large | less(kept, abs(wide)), DType::u32);
}

}  // namespace

Expr convert(Builder& builder, const Expr& value, DType to) {
  const DType from = value.type().element;
  if (from == to) return value;
  if (is_half(from)) return convert(builder, widen(builder, value), to);
  if (!is_half(to)) return cast(value, to);
  const bool fits_f32 = from == DType::f32 || size_of(from) <= 2;
  const Expr bits = builder.let(fits_f32 ? reinterpret(cast(value, DType::f32), DType::u32)
                                         : round_to_odd_bits(builder, builder.let(cast(value, DType::f64))));
  const Expr magnitude = builder.let(bits & word(kMagnitude));
  return reinterpret(cast((to == DType::f16 ? to_f16_bits : to_bf16_bits)(bits, magnitude), DType::u16), to);
}

}  // namespace planish::loop
