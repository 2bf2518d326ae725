// Rounding floats to the integers that dot product instructions take.
#pragma once

#include "ir/loop/builder.h"

namespace planish::kernels {

/// The greatest lane of `magnitudes`, none of which is negative. It is NaN if one is.
inline loop::PrimExpr greatest_magnitude(const loop::PrimExpr& magnitudes) {
  // As integers, magnitudes keep their order and NaN is the greatest.
  return loop::bit_cast(loop::horizontal_max(loop::bit_cast(magnitudes, {ElementType::u32, magnitudes.lanes()})),
                        {ElementType::f32});
}

/// The greater of two vectors of magnitudes in each lane, in the same way.
inline loop::PrimExpr greater_magnitudes(const loop::PrimExpr& a, const loop::PrimExpr& b) {
  const loop::Type integers{ElementType::u32, a.lanes()};
  return loop::bit_cast(loop::maximum(loop::bit_cast(a, integers), loop::bit_cast(b, integers)), a.type());
}

/// The factor that takes `size` to `code`. Sizes too small for that to be finite count as zero.
inline loop::PrimExpr factor_to_code(const loop::PrimExpr& size, double code) {
  return loop::select(loop::less(loop::literal(size.type(), code * 0x1p-127), size), loop::real(code) / size,
                      loop::real(0));
}

/// `values` times `factor`, rounded to the nearest integer, which must fit `dtype`.
inline loop::PrimExpr rounded_codes(const loop::PrimExpr& values, const loop::PrimExpr& factor, ElementType dtype) {
  // This sum has the rounded integer in its lowest bits.
  const loop::PrimExpr biased = loop::multiply_add(values, factor, loop::real(0x1.8p23));
  return loop::cast(loop::bit_cast(biased, {ElementType::i32, values.lanes()}), dtype);
}

inline loop::PrimExpr as_pointer(const loop::PrimExpr& pointer, ElementType dtype) {
  return loop::bit_cast(pointer, loop::Type::pointer_to(dtype));
}

}  // namespace planish::kernels
