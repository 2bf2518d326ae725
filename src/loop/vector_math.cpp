#include "loop/vector_math.h"

#include <cmath>
#include <numbers>

namespace planish::loop {
namespace {

/// The first of two parts of ln 2, short enough for its product with an exponent to be exact.
constexpr double kLn2High = 0x1.63p-1;  // NOLINT(modernize-use-std-numbers)

/// The constant coefficient comes first.
Expr polynomial(const Expr& x, const std::vector<double>& coefficients) {
  Expr sum = literal(x.type(), coefficients.back());
  for (std::size_t i = coefficients.size() - 1; i-- > 0;)
    sum = multiply_add(sum, x, literal(x.type(), coefficients[i]));
  return sum;
}

/// Adding 1.5 * 2^23 rounds to an integer, which is left in the low bits.
constexpr double kRounder = 0x1.8p23;

/// exp(x) is the first times 2 to the power of the second.
std::pair<Expr, Expr> parts_of_exp(Builder& builder, const Expr& x) {
  const auto number = [&](double value) { return literal(x.type(), value); };
  // Beyond these limits the result is 0 or infinity already.
  const Expr clamped = builder.let(minimum(maximum(x, number(-105)), number(89)));
  const Expr whole =
      builder.let(multiply_add(clamped, number(std::numbers::log2e), number(kRounder)) - number(kRounder));
  const Expr coarse = multiply_add(whole, number(-kLn2High), clamped);
  const Expr rest = builder.let(multiply_add(whole, number(kLn2High - std::numbers::ln2), coarse));
  // On |rest| <= ln(2)/2, Taylor's series to degree 7 is within 0.1 ulp.
  return {polynomial(rest, {1, 1, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040}), whole};
}

/// The sine of x, or a quarter of a turn on from it.
Expr sine(Builder& builder, const Expr& x, bool is_cosine) {
  const std::string name = is_cosine ? "cos" : "sin";
  // What follows needs f64, which a GPU lacks or is slow at.
  if (x.type().element != DType::f32 || builder.is_in_launch()) return math(name, {x});
  // x is `turns` half turns and a rest. The first part of pi has 30 bits, so its product is exact in f64.
  constexpr double kPiHigh = 0x1.921fb54p1;  // NOLINT(modernize-use-std-numbers)
  constexpr double kPiLow = 0x1.10b4611a62633p-29;
  constexpr double kFurthest = 0x1p20;
  const auto number = [&](double value) { return literal(x.type(), value); };
  const auto wide = [&](double value) { return literal({DType::f64, x.lanes()}, value); };
  const double shift = is_cosine ? 0.5 : 0;
  const Expr exact = builder.let(cast(x, DType::f64));
  const Expr whole = builder.let(round(multiply_add(exact, wide(std::numbers::inv_pi), wide(shift))));
  const Expr turns = builder.let(whole - wide(shift));
  const Expr rest = builder.let(cast(exact - turns * wide(kPiHigh) - turns * wide(kPiLow), DType::f32));
  const Expr near = rest * polynomial(builder.let(rest * rest), {1, -0.166666672, 0.00833333097, -0.00019840867,
                                                                 2.75253001e-06, -2.38873969e-08});

  // Each odd half turn flips the sign.
  const Type bits{DType::i32, x.lanes()};
  const Expr sign = shift_left(bit_cast(cast(whole, DType::f32) + number(0x1.8p23), bits), integer_literal(bits, 31));
  const Expr signed_zero_kept = is_cosine ? near : select(equal(x, number(0)), x, near);
  const Expr result = builder.mutable_variable(bit_cast(bit_cast(signed_zero_kept, bits) ^ sign, x.type()));
  const Expr is_far = builder.let(less(number(kFurthest), abs(x)));
  builder.branch(horizontal_max(is_far), [&] { builder.assign(result, select(is_far, math(name, {x}), result)); });
  return result;
}

}  // namespace

Expr weight_of(Builder& builder, const Expr& x) {
  constexpr double kLowest = -80;
  // Adding this leaves the nearest whole number, with f32's bias, in the lowest bits.
  constexpr double kBiasedRounder = kRounder + 127;
  const auto number = [&](double value) { return literal(x.type(), value); };
  const Type bits{DType::i32, x.lanes()};
  const Expr given = builder.let(x);
  const Expr exponent = builder.let(maximum(given, number(kLowest)));
  const Expr rounded = builder.let(exponent + number(kBiasedRounder));
  const Expr rest = builder.let(exponent - (rounded - number(kBiasedRounder)));
  const Expr power = bit_cast(shift_left(bit_cast(rounded, bits), integer_literal(bits, 23)), x.type());
  // NOLINTNEXTLINE(modernize-use-std-numbers): fitted over the range, so not quite ln 2.
  const Expr near = polynomial(rest, {1, 0.693147004, 0.240222424, 0.0555073358, 0.00967151299, 0.00132647273});
  return select(less(given, number(kLowest)), number(0), near * power);
}

Expr exp_by_scaling(Builder& builder, const Expr& x) {
  return std::apply(times_power_of_two, parts_of_exp(builder, x));
}

Expr exp(Builder& builder, const Expr& x) {
  if (x.type().element != DType::f32) return math("exp", {x});
  const auto number = [&](double value) { return literal(x.type(), value); };
  const Type bits{DType::i32, x.lanes()};
  const auto [series, whole] = parts_of_exp(builder, x);

  // 2^whole as two factors, since it can lie outside the range of a normal float.
  const auto power_of_two = [&](const Expr& exponent) {
    return bit_cast(shift_left(bit_cast(exponent + number(kRounder + 127), bits), integer_literal({DType::i32}, 23)),
                    x.type());
  };
  const Expr half = builder.let(multiply_add(whole, number(0.5), number(kRounder)) - number(kRounder));
  return series * power_of_two(half) * power_of_two(whole - half);
}

Expr log(Builder& builder, const Expr& x) {
  if (x.type().element != DType::f32) return math("log", {x});
  const auto number = [&](double value) { return literal(x.type(), value); };
  const auto integer = [](std::int64_t value) { return integer_literal({DType::i32}, value); };

  // x = 2^exponent * (1 + rest), with 1 + rest between the roots of 1/2 and of 2.
  constexpr std::int64_t kRootOfHalfBits = 0x3f3504f3;
  const Expr is_subnormal = builder.let(less(x, number(0x1p-126)));
  const Expr bits = builder.let(bit_cast(select(is_subnormal, x * number(0x1p23), x), {DType::i32, x.lanes()}));
  const Expr shift = builder.let(shift_right(bits - integer(kRootOfHalfBits), integer(23)));
  const Expr rest = builder.let(bit_cast(bits - shift_left(shift, integer(23)), x.type()) - number(1));
  const Expr exponent = builder.let(cast(shift, DType::f32) - select(is_subnormal, number(23), number(0)));

  // log(1 + rest) is 2 atanh(s), whose first term, 2s, is rest - s * rest.
  const Expr s = builder.let(rest / (rest + number(2)));
  const Expr square = builder.let(s * s);
  const Expr tail = square * polynomial(square, {2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9});
  const Expr small = multiply_add(exponent, number(std::numbers::ln2 - kLn2High), multiply_add(s, tail - rest, rest));
  const Expr finite = multiply_add(exponent, number(kLn2High), small);
  const Expr not_positive = select(equal(x, number(0)), number(-INFINITY), number(NAN));
  return select(less(number(0), x), select(less(x, number(INFINITY)), finite, x), not_positive);
}

Expr tanh(Builder& builder, const Expr& x) {
  if (x.type().element != DType::f32) return math("tanh", {x});
  const auto number = [&](double value) { return literal(x.type(), value); };
  const Expr far = builder.let(number(1) - number(2) / (exp(builder, abs(x) * number(2)) + number(1)));
  // Near zero that would cancel, and Taylor's series takes over.
  const Expr near = x * polynomial(builder.let(x * x), {1, -1.0 / 3, 2.0 / 15, -17.0 / 315, 62.0 / 2835,
                                                        -1382.0 / 155925, 21844.0 / 6081075, -929569.0 / 638512875});
  return select(less(abs(x), number(0.55)), near, select(less(x, number(0)), -far, far));
}

Expr erf(Builder& builder, const Expr& x) {
  if (x.type().element != DType::f32) return math("erf", {x});
  const auto number = [&](double value) { return literal(x.type(), value); };
  // Minimax fits: of erf(x) / x in x^2 up to 1, and of the fourth root of 1 - erf(x) from there to 4.
  const Expr near = x * polynomial(builder.let(x * x), {1.12837911, -0.37612626, 0.112835854, -0.026853811,
                                                        0.00518832542, -0.000801017333, 7.85378797e-05});
  const Expr size = builder.let(abs(x));
  const Expr root = builder.let(polynomial(builder.let(minimum(size, number(4)) - number(1)),
                                           {0.629769564, -0.41548866, 0.00437135901, 0.0505571514, -0.00309313205,
                                            -0.00631740456, 0.00189238612, -0.00016924087}));
  const Expr square = builder.let(root * root);
  const Expr far = builder.let(multiply_add(-square, square, number(1)));
  return select(less(size, number(1)), near, select(less(x, number(0)), -far, far));
}

Expr sin(Builder& builder, const Expr& x) { return sine(builder, x, false); }

Expr cos(Builder& builder, const Expr& x) { return sine(builder, x, true); }

}  // namespace planish::loop
