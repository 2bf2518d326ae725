#include "ir/loop/vector_math.h"

#include <cmath>
#include <numbers>

namespace planish::loop {
namespace {

/// Adding 1.5 * 2^23 rounds to an integer, which is left in the low bits.
constexpr double kRounder = 0x1.8p23;
constexpr int kExponentBias = 127;

/// exp(x) is `series` times 2 to the power of a whole number.
struct PartsOfExp {
  PrimExpr series;
  PrimExpr biased;  ///< An integer whose low bits are that number plus the bias.
};

/// `x` is already clamped. The series is multiplied by `scale`, a power of two, at no cost.
PartsOfExp parts_of_exp(Builder& builder, const PrimExpr& x, int bias, double scale = 1) {
  const auto number = [&](double value) { return literal(x.type(), value); };
  const PrimExpr given = builder.let(x);
  const PrimExpr rounded = builder.let(multiply_add(given, number(std::numbers::log2e), number(kRounder + bias)));
  const PrimExpr whole = builder.let(rounded - number(kRounder + bias));
  const PrimExpr coarse = multiply_add(whole, number(-kLn2High), given);
  const PrimExpr rest = builder.let(multiply_add(whole, number(kLn2High - std::numbers::ln2), coarse));
  // A minimax fit, within 0.1 ulp on |rest| <= ln(2)/2. Terms in pairs make a shorter chain to wait for.
  const PrimExpr square = builder.let(rest * rest);
  PrimExpr series = number(0.00138211751 * scale);
  for (const auto [even, odd] : {std::pair{0.0416682586, 0.00836866535}, {0.49999994, 0.166665211}, {1, 1}})
    series = multiply_add(series, square, polynomial(rest, {even * scale, odd * scale}));
  return {series, bit_cast(rounded, {ElementType::i32, x.lanes()})};
}

PrimExpr clamped_exponent(const PrimExpr& x) {
  return minimum(maximum(x, literal(x.type(), kLowestExponent)), literal(x.type(), kHighestExponent));
}

/// The f32 whose exponent's field is the low bits of `biased`.
PrimExpr power_of_two(const PrimExpr& biased) {
  return bit_cast(shift_left(biased, integer_literal(biased.type(), 23)), {ElementType::f32, biased.lanes()});
}

/// tanh in f64, from t = exp(-2|x|) - 1, which is kept apart from the 1 so that nothing cancels near zero.
PrimExpr wide_tanh(Builder& builder, const PrimExpr& x) {
  constexpr double kWideRounder = 0x1.8p52 + 1023;
  constexpr double kLn2First = 0x1.62e42feep-1;  // NOLINT(modernize-use-std-numbers)
  constexpr double kLn2Second = 0x1.a39ef35793c76p-33;
  const auto number = [&](double value) { return literal(x.type(), value); };
  // From 20 on the result rounds to 1.
  const PrimExpr exponent = builder.let(minimum(abs(x), number(20)) * number(-2));
  const PrimExpr rounded = builder.let(multiply_add(exponent, number(std::numbers::log2e), number(kWideRounder)));
  const PrimExpr whole = builder.let(rounded - number(kWideRounder));
  const PrimExpr rest =
      builder.let(multiply_add(whole, number(-kLn2Second), multiply_add(whole, number(-kLn2First), exponent)));
  std::vector<double> taylor{0.5};
  for (int power = 3; power <= 13; ++power) taylor.push_back(taylor.back() / power);
  const Type bits{ElementType::i64, x.lanes()};
  const PrimExpr scale =
      builder.let(bit_cast(shift_left(bit_cast(rounded, bits), integer_literal(bits, 52)), x.type()));
  const PrimExpr t =
      builder.let(multiply_add(multiply_add(rest * rest, polynomial(rest, taylor), rest), scale, scale - number(1)));
  const PrimExpr size = builder.let(-t / (t + number(2)));
  return select(less(x, number(0)), -size, select(less(number(0), x), size, x));
}

/// sin(x), or cos(x) as the sine of x + pi/2.
PrimExpr sine(Builder& builder, const PrimExpr& x, bool is_cosine) {
  const std::string name = is_cosine ? "cos" : "sin";
  // What follows needs f64, which a GPU lacks or is slow at.
  if (x.type().element != ElementType::f32 || builder.is_in_launch()) return math(name, {x});
  // x is `turns` half turns and a rest. The first part of pi has 30 bits, so its product is exact in f64.
  constexpr double kPiHigh = 0x1.921fb54p1;  // NOLINT(modernize-use-std-numbers)
  constexpr double kPiLow = 0x1.10b4611a62633p-29;
  constexpr double kFurthest = 0x1p20;
  const auto number = [&](double value) { return literal(x.type(), value); };
  const auto wide = [&](double value) { return literal({ElementType::f64, x.lanes()}, value); };
  const double shift = is_cosine ? 0.5 : 0;
  const PrimExpr exact = builder.let(cast(x, ElementType::f64));
  const PrimExpr whole = builder.let(round(multiply_add(exact, wide(std::numbers::inv_pi), wide(shift))));
  const PrimExpr turns = builder.let(whole - wide(shift));
  const PrimExpr rest = builder.let(cast(exact - turns * wide(kPiHigh) - turns * wide(kPiLow), ElementType::f32));
  const PrimExpr near = rest * polynomial(builder.let(rest * rest), {1, -0.166666672, 0.00833333097, -0.00019840867,
                                                                     2.75253001e-06, -2.38873969e-08});

  // Each odd half turn flips the sign.
  const Type bits{ElementType::i32, x.lanes()};
  const PrimExpr sign =
      shift_left(bit_cast(cast(whole, ElementType::f32) + number(0x1.8p23), bits), integer_literal(bits, 31));
  const PrimExpr signed_zero_kept = is_cosine ? near : select(equal(x, number(0)), x, near);
  const PrimExpr result = builder.mutable_variable(bit_cast(bit_cast(signed_zero_kept, bits) ^ sign, x.type()));
  const PrimExpr is_far = builder.let(less(number(kFurthest), abs(x)));
  builder.branch(horizontal_max(is_far), [&] { builder.assign(result, select(is_far, math(name, {x}), result)); });
  return result;
}

}  // namespace

PrimExpr with_sign_of(const PrimExpr& x, const PrimExpr& size) {
  const Type bits{ElementType::i32, x.lanes()};
  return bit_cast(bit_cast(size, bits) | (bit_cast(x, bits) & integer_literal(bits, INT32_MIN)), x.type());
}

PrimExpr polynomial(const PrimExpr& x, const std::vector<double>& coefficients) {
  PrimExpr sum = literal(x.type(), coefficients.back());
  for (std::size_t i = coefficients.size() - 1; i-- > 0;)
    sum = multiply_add(sum, x, literal(x.type(), coefficients[i]));
  return sum;
}

PrimExpr weight_of(Builder& builder, const PrimExpr& x, bool is_coarse) {
  // Adding this leaves the nearest whole number, with f32's bias, in the lowest bits.
  constexpr double kBiasedRounder = kRounder + kExponentBias;
  const auto number = [&](double value) { return literal(x.type(), value); };
  const PrimExpr given = builder.let(x);
  const PrimExpr exponent = builder.let(maximum(given, number(kLowestWeightExponent)));
  const PrimExpr rounded = builder.let(exponent + number(kBiasedRounder));
  const PrimExpr rest = builder.let(exponent - (rounded - number(kBiasedRounder)));
  const PrimExpr power = power_of_two(bit_cast(rounded, {ElementType::i32, x.lanes()}));
  // NOLINTBEGIN(modernize-use-std-numbers): fitted over the range, so not quite ln 2.
  const PrimExpr near =
      is_coarse ? polynomial(rest, {1, 0.693282888, 0.24221098, 0.0550091019})
                : polynomial(rest, {1, 0.693147004, 0.240222424, 0.0555073358, 0.00967151299, 0.00132647273});
  // NOLINTEND(modernize-use-std-numbers)
  return select(less(given, number(kLowestWeightExponent)), number(0), near * power);
}

PrimExpr exp_of_non_positive(Builder& builder, const PrimExpr& x) {
  // Lifted by this much, the power of two is a normal float even where the result is not.
  constexpr int kLift = 32;
  const PrimExpr clamped = maximum(x, literal(x.type(), kLowestExponent));
  const PartsOfExp parts = parts_of_exp(builder, clamped, kExponentBias + kLift, std::exp2(-kLift));
  return parts.series * power_of_two(parts.biased);
}

PrimExpr exp(Builder& builder, const PrimExpr& x) {
  if (x.type().element != ElementType::f32) return math("exp", {x});
  // The power of two comes as two factors, since it can lie outside the range of a normal float.
  const PartsOfExp parts = parts_of_exp(builder, clamped_exponent(x), 2 * kExponentBias);
  const PrimExpr half = builder.let(shift_right(parts.biased, integer_literal(parts.biased.type(), 1)));
  return parts.series * power_of_two(half) * power_of_two(parts.biased - half);
}

PrimExpr log(Builder& builder, const PrimExpr& x) {
  if (x.type().element != ElementType::f32) return math("log", {x});
  const auto number = [&](double value) { return literal(x.type(), value); };
  const auto integer = [](std::int64_t value) { return integer_literal({ElementType::i32}, value); };

  // x = 2^exponent * (1 + rest), with 1 + rest between the roots of 1/2 and of 2.
  constexpr std::int64_t kRootOfHalfBits = 0x3f3504f3;
  const PrimExpr is_subnormal = builder.let(less(x, number(0x1p-126)));
  const PrimExpr bits =
      builder.let(bit_cast(select(is_subnormal, x * number(0x1p23), x), {ElementType::i32, x.lanes()}));
  const PrimExpr shift = builder.let(shift_right(bits - integer(kRootOfHalfBits), integer(23)));
  const PrimExpr rest = builder.let(bit_cast(bits - shift_left(shift, integer(23)), x.type()) - number(1));
  const PrimExpr exponent = builder.let(cast(shift, ElementType::f32) - select(is_subnormal, number(23), number(0)));

  // log(1 + rest) is 2 atanh(s), whose first term, 2s, is rest - s * rest.
  const PrimExpr s = builder.let(rest / (rest + number(2)));
  const PrimExpr square = builder.let(s * s);
  const PrimExpr tail = square * polynomial(square, {2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9});
  const PrimExpr small =
      multiply_add(exponent, number(std::numbers::ln2 - kLn2High), multiply_add(s, tail - rest, rest));
  const PrimExpr finite = multiply_add(exponent, number(kLn2High), small);
  const PrimExpr not_positive = select(equal(x, number(0)), number(-INFINITY), number(NAN));
  return select(less(number(0), x), select(less(x, number(INFINITY)), finite, x), not_positive);
}

PrimExpr tanh(Builder& builder, const PrimExpr& x) {
  if (x.type().element != ElementType::f32) return builder.is_in_launch() ? math("tanh", {x}) : wide_tanh(builder, x);
  const auto number = [&](double value) { return literal(x.type(), value); };
  // From 10 on the result rounds to 1, so the exponential stays in range.
  const PartsOfExp parts = parts_of_exp(builder, minimum(abs(x), number(10)) * number(2), kExponentBias);
  const PrimExpr far =
      builder.let(number(1) - number(2) / multiply_add(parts.series, power_of_two(parts.biased), number(1)));
  // Near zero that would cancel, and a minimax fit takes over.
  const PrimExpr near =
      x * polynomial(builder.let(x * x), {1, -0.333333176, 0.133325861, -0.053852308, 0.0210716716, -0.0062742294});
  return select(less(abs(x), number(0.55)), near, select(less(x, number(0)), -far, far));
}

PrimExpr erf(Builder& builder, const PrimExpr& x) {
  if (x.type().element != ElementType::f32) return math("erf", {x});
  const auto number = [&](double value) { return literal(x.type(), value); };
  // Minimax fits: of erf(x) / x in x^2 up to 1, and of the fourth root of 1 - erf(x) from there to 4.
  const PrimExpr near = x * polynomial(builder.let(x * x), {1.12837911, -0.37612626, 0.112835854, -0.026853811,
                                                            0.00518832542, -0.000801017333, 7.85378797e-05});
  const PrimExpr size = builder.let(abs(x));
  const PrimExpr root = builder.let(polynomial(builder.let(minimum(size, number(4)) - number(1)),
                                               {0.629769564, -0.41548866, 0.00437135901, 0.0505571514, -0.00309313205,
                                                -0.00631740456, 0.00189238612, -0.00016924087}));
  const PrimExpr square = builder.let(root * root);
  const PrimExpr far = builder.let(multiply_add(-square, square, number(1)));
  return select(less(size, number(1)), near, select(less(x, number(0)), -far, far));
}

PrimExpr sin(Builder& builder, const PrimExpr& x) { return sine(builder, x, false); }

PrimExpr cos(Builder& builder, const PrimExpr& x) { return sine(builder, x, true); }

}  // namespace planish::loop
