// Casts, arithmetic, comparisons and logic. Complex numbers are taken apart, and the parts fuse again.
#include <cmath>

#include "api/array/node.h"

namespace planish {

using namespace lazy;

namespace {

array unary(const char* name, Value (*operation)(Value), const array& x, std::optional<Dtype> dtype = {}) {
  return elementwise(name, dtype.value_or(x.dtype()), {x}, [operation](Values v) { return operation(v[0]); });
}

array binary(const char* name, Value (*operation)(Value, Value), const array& a, const array& b,
             std::optional<Dtype> dtype = {}) {
  return elementwise(name, dtype.value_or(a.dtype()), {a, b}, [operation](Values v) { return operation(v[0], v[1]); });
}

/// Promotes the operands of an operation that compares them, and so cannot take complex numbers.
std::pair<array, array> ordered(std::string_view operation, const Operand& a, const Operand& b) {
  auto operands = promoted(a, b);
  require_real(operation, operands.first);
  return operands;
}

array on_bits(const char* name, Value (*operation)(Value, Value), const Operand& a, const Operand& b) {
  const auto [x, y] = promoted(a, b);
  if (x.dtype() >= float16)
    throw UserError("{} needs integers or bool, but its operands meet in {}", name, name_of(x.dtype()));
  return binary(name, operation, x, y);
}

array shift(const char* name, Value (*operation)(Value, Value), const Operand& a, const Operand& b) {
  const auto [x, y] = promoted(a, b);
  return on_bits(name, operation, x.dtype() == bool_ ? astype(x, uint8) : x, y);
}

/// True where a truncated remainder and the divisor differ in sign, so that flooring gives another quotient.
array needs_rounding_down(const array& rest, const array& divisor) { return rest != 0 && (rest < 0) != (divisor < 0); }

/// Divides with both operands scaled by the divisor's larger part, so that no square overflows.
array divide_complex(const array& a, const array& b) {
  const array scale = maximum(abs(real(b)), abs(imag(b)));
  const array c = real(b) / scale;
  const array d = imag(b) / scale;
  const array norm = (c * c + d * d) * scale;
  return make_complex((real(a) * c + imag(a) * d) / norm, (imag(a) * c - real(a) * d) / norm);
}

}  // namespace

array lazy::make_complex(const array& real, const array& imaginary) {
  return binary("complex", ops::make_complex, real, imaginary, complex64);
}
array real(const array& x) { return x.dtype() == complex64 ? unary("real", ops::real_part, x, float32) : x; }
array imag(const array& x) {
  return x.dtype() == complex64 ? unary("imag", ops::imaginary_part, x, float32) : zeros_like(x);
}
array conjugate(const array& x) { return x.dtype() == complex64 ? make_complex(real(x), -imag(x)) : x; }

array astype(const array& x, Dtype dtype) {
  if (x.dtype() == dtype) return x;
  if (x.dtype() == complex64) return dtype == bool_ ? x != 0 : astype(real(x), dtype);
  if (dtype == complex64) return make_complex(astype(x, float32), asarray(0.0));
  return elementwise("cast", dtype, {x}, [dtype](Values v) { return ops::cast(v[0], internal(dtype)); });
}

array negative(const array& x) {
  if (x.dtype() == bool_) throw UserError("bool cannot be negated; use logical_not");
  return x.dtype() == complex64 ? make_complex(-real(x), -imag(x)) : unary("neg", ops::neg, x);
}

array abs(const array& x) {
  if (x.dtype() == complex64)
    return astype(sqrt(square(astype(real(x), float64)) + square(astype(imag(x), float64))), float32);
  return x.dtype() == bool_ ? x : unary("abs", ops::abs, x);
}

array sign(const array& x) {
  if (x.dtype() == complex64) return where(x == 0, x, x / abs(x));
  return is_float(x.dtype()) || is_signed_integer(x.dtype()) ? where(x > 0, 1, where(x < 0, -1, x))
                                                             : astype(x != 0, x.dtype());
}

array square(const array& x) { return x * x; }
array reciprocal(const array& x) { return 1 / x; }

array add(const Operand& a, const Operand& b) {
  const auto [x, y] = promoted(a, b);
  if (x.dtype() == complex64) return make_complex(real(x) + real(y), imag(x) + imag(y));
  return x.dtype() == bool_ ? x | y : binary("add", ops::add, x, y);
}

array subtract(const Operand& a, const Operand& b) {
  const auto [x, y] = promoted(a, b);
  if (x.dtype() == complex64) return make_complex(real(x) - real(y), imag(x) - imag(y));
  return x.dtype() == bool_ ? x ^ y : binary("sub", ops::sub, x, y);
}

array multiply(const Operand& a, const Operand& b) {
  const auto [x, y] = promoted(a, b);
  if (x.dtype() == complex64)
    return make_complex(real(x) * real(y) - imag(x) * imag(y), real(x) * imag(y) + imag(x) * real(y));
  return x.dtype() == bool_ ? x & y : binary("mul", ops::mul, x, y);
}

array divide(const Operand& a, const Operand& b) {
  const auto [x, y] = promoted_inexact(a, b);
  return x.dtype() == complex64 ? divide_complex(x, y) : binary("div", ops::div, x, y);
}

array floor_divide(const Operand& a, const Operand& b) {
  const auto [x, y] = ordered("floor_divide", a, b);
  if (x.dtype() == bool_) return x & y;
  const array quotient = binary("div", ops::div, x, y);
  if (is_float(x.dtype())) return floor(quotient);
  return quotient - (y != 0 && needs_rounding_down(x - quotient * y, y));
}

array remainder(const Operand& a, const Operand& b) {
  const auto [x, y] = ordered("remainder", a, b);
  if (!is_float(x.dtype())) return where(y == 0, y, x - floor_divide(x, y) * y);
  const array rest = elementwise("fmod", x.dtype(), {x, y}, [](Values v) { return ops::math("fmod", v); });
  return where(needs_rounding_down(rest, y), rest + y, rest);
}

array maximum(const Operand& a, const Operand& b) {
  const auto [x, y] = ordered("maximum", a, b);
  return x.dtype() == bool_ ? x | y : binary("maximum", ops::maximum, x, y);
}

array minimum(const Operand& a, const Operand& b) {
  const auto [x, y] = ordered("minimum", a, b);
  return x.dtype() == bool_ ? x & y : binary("minimum", ops::minimum, x, y);
}

array clip(const array& x, const std::optional<Operand>& low, const std::optional<Operand>& high) {
  const array raised = low ? maximum(x, *low) : x;
  return high ? minimum(raised, *high) : raised;
}

array equal(const Operand& a, const Operand& b) {
  const auto [x, y] = promoted(a, b);
  return x.dtype() == complex64 ? real(x) == real(y) && imag(x) == imag(y) : binary("equal", ops::equal, x, y, bool_);
}

array less(const Operand& a, const Operand& b) {
  const auto [x, y] = ordered("an order", a, b);
  return binary("less", ops::less, x, y, bool_);
}

array not_equal(const Operand& a, const Operand& b) { return !equal(a, b); }
array less_equal(const Operand& a, const Operand& b) { return less(a, b) || equal(a, b); }
array greater(const Operand& a, const Operand& b) { return less(b, a); }
array greater_equal(const Operand& a, const Operand& b) { return less_equal(b, a); }

array isnan(const array& x) { return not_equal(x, x); }
array isinf(const array& x) { return x.dtype() == complex64 ? isinf(real(x)) || isinf(imag(x)) : abs(x) == INFINITY; }
array isfinite(const array& x) { return !(isinf(x) || isnan(x)); }

array isclose(const Operand& a, const Operand& b, double rtol, double atol, bool equal_nan) {
  const auto [x, y] = promoted(a, b);
  const Dtype wide = x.dtype() < float16 ? float64 : working_type(x.dtype());
  const array expected = astype(y, wide);
  const array close = x == y || (isfinite(y) && abs(astype(x, wide) - expected) <= atol + rtol * abs(expected));
  return equal_nan ? close || (isnan(x) && isnan(y)) : close;
}

array logical_not(const array& x) { return bitwise_xor(astype(x, bool_), true); }
array logical_and(const Operand& a, const Operand& b) { return asarray(a, bool_) & asarray(b, bool_); }
array logical_or(const Operand& a, const Operand& b) { return asarray(a, bool_) | asarray(b, bool_); }
array logical_xor(const Operand& a, const Operand& b) { return asarray(a, bool_) ^ asarray(b, bool_); }

array bitwise_and(const Operand& a, const Operand& b) { return on_bits("bitwise_and", ops::bit_and, a, b); }
array bitwise_or(const Operand& a, const Operand& b) { return on_bits("bitwise_or", ops::bit_or, a, b); }
array bitwise_xor(const Operand& a, const Operand& b) { return on_bits("bitwise_xor", ops::bit_xor, a, b); }
array bitwise_invert(const array& x) { return on_bits("bitwise_invert", ops::bit_xor, x, array(-1, x.dtype())); }
array left_shift(const Operand& a, const Operand& b) { return shift("left_shift", ops::shift_left, a, b); }
array right_shift(const Operand& a, const Operand& b) { return shift("right_shift", ops::shift_right, a, b); }

array where(const Operand& condition, const Operand& then, const Operand& otherwise) {
  const auto [x, y] = promoted(then, otherwise);
  if (x.dtype() == complex64) return view(where(condition, view(x, uint64), view(y, uint64)), complex64);
  return elementwise("select", x.dtype(), {asarray(condition, bool_), x, y},
                     [](Values v) { return ops::select(v[0], v[1], v[2]); });
}

}  // namespace planish
