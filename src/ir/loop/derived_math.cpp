#include "ir/loop/derived_math.h"

#include <cmath>
#include <numbers>

#include "ir/loop/vector_math.h"

namespace planish::loop {
namespace {

using std::numbers::pi;

/// The error of rounding pi / 2 to f32.
constexpr double kHalfPiLow = pi / 2 - static_cast<float>(pi / 2);

/// Adding 1 to an f32 of at least this size does not change it.
constexpr double kHuge = 0x1p30;

/// x + x^3 * polynomial(x^2), where the first term is exact.
PrimExpr odd_series(const PrimExpr& x, const PrimExpr& square, const std::vector<double>& coefficients) {
  return multiply_add(x * square, polynomial(square, coefficients), x);
}

/// asin(|x|) up to 1/2, and beyond that acos(|x|) / 2, which is asin(sqrt((1 - |x|) / 2)).
PrimExpr small_arcsine(Builder& builder, const PrimExpr& x) {
  const PrimExpr is_far = builder.let(less(real(0.5), abs(x)));
  const PrimExpr square = builder.let(select(is_far, (real(1) - abs(x)) * real(0.5), x * x));
  const PrimExpr sine = builder.let(select(is_far, sqrt(square), abs(x)));
  // A minimax fit.
  return builder.let(odd_series(sine, square, {0.166667525, 0.0749529761, 0.0454703792, 0.0241794991, 0.0421663357}));
}

/// exp(|x|) / 2, which is finite for a little longer than exp(|x|) is.
PrimExpr half_of_exp(Builder& builder, const PrimExpr& x) {
  constexpr double kShift = 16;
  const PrimExpr is_large = builder.let(less(real(80), abs(x)));
  const PrimExpr power = exp(builder, builder.let(select(is_large, abs(x) - real(kShift), abs(x))));
  return builder.let(power * select(is_large, real(std::exp(kShift) / 2), real(0.5)));
}

/// log1p(`near`), or where `size` is huge and `near` may have overflowed, log(2 * `size`).
PrimExpr log1p_unless_huge(Builder& builder, const PrimExpr& near, const PrimExpr& size) {
  const PrimExpr is_huge = builder.let(less(real(kHuge), size));
  return log1p(builder, builder.let(select(is_huge, size, near))) + select(is_huge, real(std::numbers::ln2), real(0));
}

bool is_for_library(const Builder& builder, const PrimExpr& x) {
  return x.type().element != ElementType::f32 || builder.is_in_launch();
}

}  // namespace

PrimExpr expm1(Builder& builder, const PrimExpr& x) {
  if (is_for_library(builder, x)) return math("expm1", {x});
  // Near zero the subtraction would cancel, and Taylor's series takes over.
  const PrimExpr near =
      x * polynomial(x, {1, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040, 1.0 / 40320, 1.0 / 362880});
  return select(less(abs(x), real(0.7)), near, exp(builder, x) - real(1));
}

PrimExpr log1p(Builder& builder, const PrimExpr& x) {
  if (is_for_library(builder, x)) return math("log1p", {x});
  const PrimExpr sum = builder.let(x + real(1));
  const PrimExpr plain = builder.let(log(builder, sum));
  // The second term makes up for what rounding the sum has lost.
  const PrimExpr corrected = plain + (x - (sum - real(1))) / sum;
  return select(equal(sum, real(1)), x, select(less(abs(plain), real(std::log(kHuge))), corrected, plain));
}

PrimExpr asin(Builder& builder, const PrimExpr& x) {
  if (is_for_library(builder, x)) return math("asin", {x});
  const PrimExpr angle = small_arcsine(builder, x);
  const PrimExpr far = multiply_add(angle, real(-2), real(pi / 2)) + real(kHalfPiLow);
  return with_sign_of(x, select(less(real(0.5), abs(x)), far, angle));
}

PrimExpr acos(Builder& builder, const PrimExpr& x) {
  if (is_for_library(builder, x)) return math("acos", {x});
  const PrimExpr angle = small_arcsine(builder, x);
  const PrimExpr far = select(less(x, real(0)), multiply_add(angle, real(-2), real(pi)), angle * real(2));
  return select(less(real(0.5), abs(x)), far, real(pi / 2) - with_sign_of(x, angle));
}

PrimExpr atan(Builder& builder, const PrimExpr& x) {
  if (is_for_library(builder, x)) return math("atan", {x});
  const PrimExpr is_steep = builder.let(less(real(1), abs(x)));
  const PrimExpr slope = builder.let(select(is_steep, real(1) / abs(x), abs(x)));
  // A minimax fit up to 1.
  const PrimExpr angle = builder.let(odd_series(slope, builder.let(slope * slope),
                                                {-0.333331527, 0.199937725, -0.142110521, 0.106659917, -0.0755218597,
                                                 0.0432115202, -0.0163677152, 0.00292063829}));
  return with_sign_of(x, select(is_steep, real(pi / 2) - (angle - real(kHalfPiLow)), angle));
}

PrimExpr sinh(Builder& builder, const PrimExpr& x) {
  if (is_for_library(builder, x)) return math("sinh", {x});
  const PrimExpr half = half_of_exp(builder, x);
  const PrimExpr near = odd_series(abs(x), builder.let(x * x), {1.0 / 6, 1.0 / 120, 1.0 / 5040, 1.0 / 362880});
  return with_sign_of(x, select(less(abs(x), real(1)), near, half - real(0.25) / half));
}

PrimExpr cosh(Builder& builder, const PrimExpr& x) {
  if (is_for_library(builder, x)) return math("cosh", {x});
  const PrimExpr half = half_of_exp(builder, x);
  return half + real(0.25) / half;
}

PrimExpr asinh(Builder& builder, const PrimExpr& x) {
  if (is_for_library(builder, x)) return math("asinh", {x});
  const PrimExpr square = builder.let(x * x);
  return with_sign_of(x, log1p_unless_huge(builder, abs(x) + square / (real(1) + sqrt(square + real(1))), abs(x)));
}

PrimExpr acosh(Builder& builder, const PrimExpr& x) {
  if (is_for_library(builder, x)) return math("acosh", {x});
  const PrimExpr excess = builder.let(x - real(1));
  return select(less(x, real(1)), real(NAN), log1p_unless_huge(builder, excess + sqrt(excess * (x + real(1))), x));
}

PrimExpr atanh(Builder& builder, const PrimExpr& x) {
  if (is_for_library(builder, x)) return math("atanh", {x});
  return with_sign_of(x, log1p(builder, builder.let(abs(x) * real(2) / (real(1) - abs(x)))) * real(0.5));
}

PrimExpr fmod(Builder& builder, const PrimExpr& a, const PrimExpr& b) {
  if (is_for_library(builder, a)) return math("fmod", {a, b});
  // For a quotient below 2^28, the floor of the division in f64 is exact, and so is its product with the divisor.
  const PrimExpr dividend = builder.let(cast(abs(a), ElementType::f64));
  const PrimExpr divisor = builder.let(cast(abs(b), ElementType::f64));
  const PrimExpr whole = builder.let(floor(dividend / divisor));
  const PrimExpr size = cast(dividend - whole * divisor, ElementType::f32);
  const PrimExpr result = builder.mutable_variable(with_sign_of(splat(a, size.lanes()), size));
  const PrimExpr is_plain = builder.let(less(whole, literal(whole.type(), 0x1p28)) & less(abs(b), real(INFINITY)));
  builder.branch(horizontal_max(logical_not(is_plain)), [&] { builder.assign(result, math("fmod", {a, b})); });
  return result;
}

}  // namespace planish::loop
