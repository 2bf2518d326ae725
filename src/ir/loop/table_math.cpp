#include "ir/loop/table_math.h"

#include <array>
#include <cmath>
#include <numbers>

namespace planish::loop {
namespace {

/// The lanes of a register, and the entries of a table.
constexpr int kEntries = 16;
constexpr Type kRegister{ElementType::f32, kEntries};
constexpr Type kRegisterOfBits{ElementType::i32, kEntries};

/// Row i is a minimax fit of erf(i/4 + r) for |r| <= 1/8, with the constant coefficient first. The last row rises to
/// exactly 1 at `kErfIsOne`.
constexpr double kErfIsOne = 3.87;
// NOLINTBEGIN(modernize-use-std-numbers)
constexpr std::array<std::array<double, 6>, kEntries> kErfPieces{{
    {0, 1.12837923, 2.2523939e-07, -0.376139581, 0.000258201588, 0.111086838},
    {0.276326388, 1.06001425, -0.264998108, -0.309191197, 0.126042143, 0.0808316916},
    {0.520499885, 0.87878263, -0.43938446, -0.146478385, 0.181912363, 0.00815959927},
    {0.711155653, 0.642931104, -0.482194632, 0.0267797261, 0.150058568, -0.0524770655},
    {0.842700779, 0.415107518, -0.415108114, 0.138365179, 0.0692901462, -0.0687320903},
    {0.92290014, 0.236521125, -0.295654327, 0.167535573, -0.00566239981, -0.0471098833},
    {0.966105163, 0.118930288, -0.178398088, 0.138753727, -0.0441468172, -0.0150321955},
    {0.986671686, 0.0527749918, -0.092357479, 0.0901591107, -0.0478918366, 0.00643178262},
    {0.995322287, 0.020666983, -0.0413340367, 0.0482239127, -0.0344337784, 0.012984843},
    {0.998537302, 0.00714231841, -0.016069822, 0.0217247475, -0.0191510208, 0.0106366426},
    {0.999593019, 0.00217828457, -0.00544532714, 0.00834993366, -0.00868785661, 0.00613417942},
    {0.999899387, 0.000586277689, -0.00161203451, 0.00276020169, -0.00329699786, 0.0027759606},
    {0.999977887, 0.00013925333, -0.000417657342, 0.000788987207, -0.00106175453, 0.00102876616},
    {0.999995708, 2.91891483e-05, -9.48278685e-05, 0.000195760178, -0.000292781129, 0.000319128943},
    {0.999999285, 5.39946859e-06, -1.88872018e-05, 4.22784979e-05, -6.95547278e-05, 8.39459317e-05},
    {0.999999881, 9.14544955e-07, -1.91550134e-06, 2.20713646e-05, -1.41487726e-05, -0.000315514539},
}};

/// Each row is a centre c, and then a minimax fit of tanh(c + r) with the constant coefficient first. The pieces cut
/// each binade of 1 + x into four, so they widen as tanh flattens. From 9 on the result is 1.
constexpr std::array<std::array<double, 8>, kEntries> kTanhPieces{{
    {0, 0, 1, -1.09744303e-06, -0.333270192, -0.00118373276, 0.143084303, -0.0369770899},
    {0.375, 0.3583574, 0.871580005, -0.312338352, -0.178608745, 0.168281779, 0.019447526, -0.0752595365},
    {0.625, 0.554599702, 0.692419112, -0.38399443, -0.0178119745, 0.134559229, -0.0562523007, 0.10904377},
    {0.87499994, 0.703905582, 0.504516959, -0.35514167, 0.0817989781, 0.0623377226, -0.0580996014, -0.0506577976},
    {1.25, 0.848283648, 0.280414879, -0.237872213, 0.108318798, -0.0125632612, -0.0196037479, 0.0149321072},
    {1.75000012, 0.941375554, 0.113812037, -0.107139975, 0.0629272014, -0.0235211849, 0.00349416491, 0.00207404001},
    {2.24999952, 0.978026092, 0.0434649587, -0.0425093174, 0.0270875897, -0.012345315, 0.00398045499, -0.000486821984},
    {2.75000048, 0.991859734, 0.016214272, -0.0160827637, 0.0105464784, -0.00508025149, 0.00191092759, -0.000748699647},
    {3.4999969, 0.998177886, 0.00364097371, -0.00363431079, 0.0024118002, -0.00119738083, 0.000490210194,
     -0.000157611124},
    {4.50005245, 0.999753237, 0.000493476167, -0.000493352185, 0.000328392111, -0.000164054058, 6.82870887e-05,
     -2.26189131e-05},
    {5.50036287, 0.999966621, 6.67575805e-05, -6.67551503e-05, 4.44523939e-05, -2.22249528e-05, 9.27267229e-06,
     -3.08526819e-06},
    {6.49897194, 0.99999547, 9.06007972e-06, -9.05997513e-06, 6.03350054e-06, -3.0173253e-06, 1.25884412e-06,
     -4.17862196e-07},
    {8, 0.999999762, 4.50298899e-07, -2.14988489e-07, 2.96899913e-07, -7.72734495e-07, 6.88506958e-08, 3.92186422e-07},
    {9, 1, 0, 0, 0, 0, 0, 0},
    {9, 1, 0, 0, 0, 0, 0, 0},
    {9, 1, 0, 0, 0, 0, 0, 0},
}};
// NOLINTEND(modernize-use-std-numbers)

PrimExpr in_each_lane(double value) { return literal(kRegister, value); }

PrimExpr for_each_register(Builder& builder, const PrimExpr& x,
                           const std::function<PrimExpr(const PrimExpr&)>& function) {
  const PrimExpr given = builder.let(x);
  std::vector<PrimExpr> results;
  for (int first = 0; first < x.lanes(); first += kEntries)
    results.push_back(function(builder.let(shuffle({given}, kEntries, [&](int lane) { return first + lane; }))));
  return shuffle(results, x.lanes(), std::identity());
}

/// Adding this to a small number rounds it to `bits` binary places, and leaves those in the lowest bits of the sum.
PrimExpr rounder_to(int bits) { return in_each_lane(std::ldexp(1.5, 23 - bits)); }

/// The entry of a table that the lowest four bits of each lane of `rounded` name.
PrimExpr table_entry(const std::function<double(int)>& table, const PrimExpr& rounded) {
  std::vector<PrimExpr> pairs(kEntries);
  for (int i = 0; i < kEntries; ++i) pairs[i] = literal({ElementType::f32, 2}, table(i));
  return intrinsic("llvm.x86.avx512.permvar.sf.512", kRegister,
                   {shuffle(pairs, kEntries, [](int lane) { return 2 * lane; }), bit_cast(rounded, kRegisterOfBits)});
}

enum class FractionRounding : std::uint8_t { nearest = 0, down = 1 };

/// `x` minus `x` rounded to `bits` binary places, or zero if `x` is infinite.
PrimExpr fraction_of(const PrimExpr& x, int bits, FractionRounding rounding) {
  constexpr int kCurrentRounding = 4;
  return intrinsic(
      "llvm.x86.avx512.mask.reduce.ps.512", kRegister,
      {x, integer_literal({ElementType::i32}, 16 * bits + static_cast<int>(rounding)), x,
       integer_literal({ElementType::u16}, UINT16_MAX), integer_literal({ElementType::i32}, kCurrentRounding)});
}

}  // namespace

bool suits_table_math(const PrimExpr& x) { return x.type().element == ElementType::f32 && x.lanes() % kEntries == 0; }

PrimExpr exp_by_table(Builder& builder, const PrimExpr& x, double highest) {
  return for_each_register(builder, x, [&](const PrimExpr& given) {
    // exp(x) is 2^exponent * exp(rest), where the exponent is in sixteenths and the table has its fraction's power.
    const PrimExpr clamped = builder.let(minimum(maximum(given, real(kLowestExponent)), real(highest)));
    const PrimExpr rounded = builder.let(multiply_add(clamped, real(std::numbers::log2e), rounder_to(4)));
    const PrimExpr exponent = builder.let(rounded - rounder_to(4));
    const PrimExpr coarse = multiply_add(exponent, real(-kLn2High), clamped);
    const PrimExpr rest = builder.let(multiply_add(exponent, real(kLn2High - std::numbers::ln2), coarse));
    const PrimExpr power = builder.let(table_entry([](int i) { return std::exp2(i / 16.0); }, rounded));
    // The middle coefficient is raised a little, to stand in for the series' next term.
    const PrimExpr series = multiply_add(power * rest, polynomial(rest, {1, 0.500016, 1.0 / 6}), power);
    return times_power_of_two(series, exponent);
  });
}

PrimExpr erf_by_table(Builder& builder, const PrimExpr& x) {
  return for_each_register(builder, x, [&](const PrimExpr& given) {
    const PrimExpr size = builder.let(minimum(abs(given), real(kErfIsOne)));
    const PrimExpr piece = builder.let(size + rounder_to(2));
    const PrimExpr rest = builder.let(fraction_of(size, 2, FractionRounding::nearest));
    PrimExpr sum;
    for (std::size_t power = kErfPieces[0].size(); power-- > 0;) {
      const PrimExpr coefficient = table_entry([&](int i) { return kErfPieces[i][power]; }, piece);
      sum = sum ? multiply_add(sum, rest, coefficient) : coefficient;
    }
    return with_sign_of(given, sum);
  });
}

PrimExpr tanh_by_table(Builder& builder, const PrimExpr& x) {
  return for_each_register(builder, x, [&](const PrimExpr& given) {
    const PrimExpr size = builder.let(minimum(abs(given), real(10)));
    // The piece is two bits of the exponent and two of the fraction. Doubling 1 + x makes the first piece number 0.
    const PrimExpr bits = bit_cast(multiply_add(size, real(2), real(2)), kRegisterOfBits);
    const PrimExpr piece = builder.let(shift_right(bits, integer_literal(kRegisterOfBits, 21)));
    const auto entry = [&](int column) { return table_entry([&](int i) { return kTanhPieces[i][column]; }, piece); };
    const PrimExpr rest = builder.let(size - entry(0));
    PrimExpr sum = entry(7);
    for (int column = 6; column > 0; --column) sum = multiply_add(sum, rest, entry(column));
    return with_sign_of(given, sum);
  });
}

PrimExpr weight_by_scaling(Builder& builder, const PrimExpr& x, bool is_coarse) {
  return for_each_register(builder, x, [&](const PrimExpr& given) {
    const PrimExpr rest = builder.let(fraction_of(given, 0, FractionRounding::down));
    // NOLINTBEGIN(modernize-use-std-numbers): fitted over the range, so not quite ln 2.
    const PrimExpr near =
        is_coarse ? polynomial(rest, {1, 0.695116783, 0.227644985, 0.0770670526})
                  : polynomial(rest, {1, 0.693151295, 0.240164444, 0.0557999499, 0.00901697949, 0.00186715403});
    // NOLINTEND(modernize-use-std-numbers)
    return select(less(given, real(kLowestWeightExponent)), in_each_lane(0), times_power_of_two(near, given));
  });
}

}  // namespace planish::loop
