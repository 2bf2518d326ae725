// Powers, rounding and the functions of floats.
#include <array>
#include <cmath>
#include <numbers>

#include "api/array/node.h"
#include "ir/graph/arithmetic.h"

namespace planish {

using namespace lazy;

namespace {

/// Applies the function that has this name in C's math library.
array math(const char* function, std::vector<array> operands) {
  require_real(function, operands[0]);
  for (array& operand : operands) operand = astype(operand, inexact_type(operand.dtype()));
  return elementwise(function, operands[0].dtype(), operands, [function](Values v) { return ops::math(function, v); });
}

array from_polar(const array& length, const array& angle) {
  return make_complex(length * cos(angle), length * sin(angle));
}
array angle_of(const array& z) { return arctan2(imag(z), real(z)); }

/// Raises to a power by repeated squaring. A negative exponent gives the reciprocal, truncated to an integer.
Value build_integer_power(Values operands) {
  const Value exponent = operands[1];
  const Value zero = ops::scalar_like(exponent, 0);
  const Value one = ops::scalar_like(exponent, 1);
  Value result = one;
  Value square = operands[0];
  Value rest = exponent;
  for (int bit = 0; bit < 8 * size_of(exponent.dtype()); ++bit) {
    result = ops::select(ops::cast(rest & one, ElementType::boolean), result * square, result);
    square = square * square;
    rest = ops::shift_right(rest, one);
  }
  return ops::select(ops::less(exponent, zero), ops::select(ops::equal(ops::abs(operands[0]), one), result, zero),
                     result);
}

array repeated_product(const array& x, std::int64_t count) {
  if (count <= 1) return count == 1 ? x : ones_like(x);
  const array even = repeated_product(square(x), count / 2);
  return count % 2 ? even * x : even;
}

/// The single-precision polynomials of Giles, "Approximating the erfinv function".
Value build_erfinv(Values operands) {
  const Value x = operands[0];
  const auto polynomial = [](Value at, const std::array<double, 9>& coefficients) {
    Value sum = ops::scalar_like(at, coefficients[0]);
    for (const double coefficient : std::span(coefficients).subspan(1)) sum = sum * at + coefficient;
    return sum;
  };
  const Value w = -ops::log((1 - x) * (ops::scalar_like(x, 1) + x));
  const Value centre = polynomial(w - 2.5, {2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06,
                                            0.00021858087, -0.00125372503, -0.00417768164, 0.246640727, 1.50140941});
  const Value tail =
      polynomial(ops::sqrt(w) - 3, {-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773,
                                    -0.0076224613, 0.00943887047, 1.00167406, 2.83297682});
  return x * ops::select(ops::less(w, 5), centre, ops::abs(tail));
}

/// Works in f64, so that whole powers of the base give whole numbers.
array logarithm(const array& x, double log_of_base) {
  return rounded_once(x, [=](const array& y) { return log(astype(y, std::max(y.dtype(), float64))) / log_of_base; });
}

/// Applies a function of real numbers that `build` composes of several primitives.
array composed(const char* function, const array& x, const Build& build) {
  require_real(function, x);
  return rounded_once(x, [&](const array& y) { return elementwise(function, y.dtype(), {y}, build); });
}

}  // namespace

array lazy::rounded_once(const array& x, const std::function<array(const array&)>& steps) {
  return astype(steps(astype(x, working_type(x.dtype()))), inexact_type(x.dtype()));
}

array expm1(const array& x) { return math("expm1", {x}); }
array log1p(const array& x) { return math("log1p", {x}); }
array sin(const array& x) { return math("sin", {x}); }
array cos(const array& x) { return math("cos", {x}); }
array tan(const array& x) { return math("tan", {x}); }
array arcsin(const array& x) { return math("asin", {x}); }
array arccos(const array& x) { return math("acos", {x}); }
array arctan(const array& x) { return math("atan", {x}); }
array sinh(const array& x) { return math("sinh", {x}); }
array cosh(const array& x) { return math("cosh", {x}); }
array tanh(const array& x) { return math("tanh", {x}); }
array arcsinh(const array& x) { return math("asinh", {x}); }
array arccosh(const array& x) { return math("acosh", {x}); }
array arctanh(const array& x) { return math("atanh", {x}); }
array erf(const array& x) { return math("erf", {x}); }

array exp(const array& x) { return x.dtype() == complex64 ? from_polar(exp(real(x)), imag(x)) : math("exp", {x}); }
array log(const array& x) { return x.dtype() == complex64 ? make_complex(log(abs(x)), angle_of(x)) : math("log", {x}); }
array sqrt(const array& x) {
  return x.dtype() == complex64 ? from_polar(sqrt(abs(x)), angle_of(x) / 2) : math("sqrt", {x});
}
array rsqrt(const array& x) {
  return rounded_once(x, [](const array& y) { return 1 / sqrt(y); });
}
array log2(const array& x) { return logarithm(x, std::numbers::ln2); }
array log10(const array& x) { return logarithm(x, std::numbers::ln10); }
array degrees(const array& x) {
  return rounded_once(x, [](const array& y) { return y * (180 / std::numbers::pi); });
}
array radians(const array& x) {
  return rounded_once(x, [](const array& y) { return y * (std::numbers::pi / 180); });
}

array sigmoid(const array& x) {
  return composed("sigmoid", x, [](Values v) { return ops::sigmoid(v[0]); });
}
array erfinv(const array& x) { return composed("erfinv", x, build_erfinv); }

array floor(const array& x) { return x.dtype() < float16 ? x : math("floor", {x}); }
array ceil(const array& x) { return x.dtype() < float16 ? x : -floor(-x); }
array trunc(const array& x) { return x.dtype() < float16 ? x : where(x < 0, ceil(x), floor(x)); }

array round(const array& x, int decimals) {
  if (x.dtype() == complex64) return make_complex(round(real(x), decimals), round(imag(x), decimals));
  if (x.dtype() < float16 && decimals >= 0) return x;
  if (decimals == 0) return math("rint", {x});
  const double scale = std::pow(10.0, std::abs(static_cast<double>(decimals)));
  const array wide = astype(x, x.dtype() < float16 ? float64 : working_type(x.dtype()));
  return astype(decimals > 0 ? round(wide * scale) / scale : round(wide / scale) * scale, x.dtype());
}

array power(const Operand& a, const Operand& b) {
  const auto [x, y] = promoted(a, b);
  // For floats above the third power, repeated multiplication would be less accurate than pow.
  const auto* count = std::get_if<std::int64_t>(&b.value);
  if (count && *count >= 0 && (*count <= 3 || !is_float(x.dtype()))) return repeated_product(x, *count);
  if (x.dtype() == bool_) return x | !y;
  if (x.dtype() == complex64) return where(x == 0, y == 0, exp(y * log(x)));
  return is_float(x.dtype()) ? math("pow", {x, y}) : elementwise("power", x.dtype(), {x, y}, build_integer_power);
}

array arctan2(const Operand& a, const Operand& b) {
  const auto [x, y] = promoted_inexact(a, b);
  return math("atan2", {x, y});
}

array logaddexp(const Operand& a, const Operand& b) {
  const auto [x, y] = promoted_inexact(a, b);
  // Subtracting equal infinities would give NaN, so equal operands take a difference of 0.
  return rounded_once(
      x, [&](const array& wide) { return maximum(wide, y) + log1p(exp(where(x == y, 0, -abs(wide - y)))); });
}

}  // namespace planish
