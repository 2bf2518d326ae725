// Fourier transforms in the graph: plans, tables of roots, and the primitive's reference.
#include <complex>
#include <numbers>

#include "base/error.h"
#include "ir/graph/arithmetic.h"
#include "ir/graph/ops/fourier_loops.h"
#include "ir/graph/reference.h"

namespace planish::ops {

using namespace graph;
using fourier_loops::Transform;

namespace {

using Number = std::complex<double>;

/// A free length needs no convolution if it divides the product of these primes' powers, which fits in 63 bits.
constexpr std::array<std::pair<std::int64_t, int>, 6> kSmoothFactors{
    {{2, 26}, {3, 6}, {5, 6}, {7, 2}, {11, 1}, {13, 1}}};

/// Holds if a transform is too long for the cache, or has too few neighbours to fill the lanes.
Condition takes_two_sweeps(const Dim& points, const Dim& lines) {
  // The work area for lines of this length fills half a megabyte in f32.
  constexpr std::int64_t kLongestLine = 4096;
  constexpr std::int64_t kShortestSplit = 64;
  return Condition::less(kLongestLine, points) ||
         (Condition::at_most(kShortestSplit, points) && Condition::at_most(2 * lines, fourier_loops::kLanes));
}

/// The length without its prime factors up to `largest`.
std::int64_t without_small_factors(std::int64_t length, std::int64_t largest) {
  for (std::int64_t factor = 2; factor <= largest; ++factor) {
    while (length % factor == 0) length /= factor;
  }
  return length;
}

/// The least product of twos, threes and fives that is at least `least`.
std::int64_t next_fast_length(std::int64_t least) {
  std::int64_t best = 2 * least;
  for (std::int64_t fives = 1; fives < best; fives *= 5) {
    for (std::int64_t odd = fives; odd < best; odd *= 3)
      best = std::min(best, odd * static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(ceil_div(least, odd))));
  }
  return best;
}

/// The least power of two whose square, times `factor`, is at least `points`.
Dim side_for(const Dim& points, std::int64_t factor) {
  constexpr std::int64_t kLongestSide = 1 << 21;
  constexpr std::int64_t kShortestSide = 4;
  Dim side = kLongestSide;
  for (std::int64_t tried = kLongestSide / 2; tried >= kShortestSide; tried /= 2)
    side = select(Condition::at_most(points, factor * tried * tried), tried, side);
  return side;
}

/// Cooley and Tukey's recursion on the least prime factor. `roots` has all those of the longest length.
std::vector<Number> transformed(const std::vector<Number>& x, const std::vector<Number>& roots) {
  if (x.size() == 1) return x;
  std::size_t radix = 2;
  while (x.size() % radix != 0) ++radix;
  std::vector<Number> y(x.size());
  std::vector<Number> part(x.size() / radix);
  for (std::size_t j = 0; j < radix; ++j) {
    for (std::size_t i = 0; i < part.size(); ++i) part[i] = x[i * radix + j];
    part = transformed(part, roots);
    for (std::size_t k = 0; k < y.size(); ++k)
      y[k] += part[k % part.size()] * roots[j * k % y.size() * (roots.size() / y.size())];
  }
  return y;
}

std::vector<HostTensor> fourier_reference(const ReferenceCall& call) {
  const Transform transform = Transform::of(call.node);
  const auto& [bins, is_inverse, is_half_given] = transform.options;
  const auto wide = [](ElementType dtype) { return dtype == ElementType::c64 ? ElementType::c128 : ElementType::f64; };
  const HostTensor signal = convert(call.inputs[0], wide(transform.signal.dtype));
  const double scale = in_f64(call.inputs[2]).values<double>()[0];
  const Extents shape = call.shape();
  HostTensor result(wide(call.dtype()), shape);
  const auto* in = reinterpret_cast<const double*>(signal.buffer().data());
  auto* out = reinterpret_cast<double*>(result.mutable_data());

  const std::int64_t length = transform.length().evaluate(call.sizes);
  const std::int64_t given = signal.shape()[1];
  const std::int64_t points_read = transform.points_read().evaluate(call.sizes);
  const auto is_own_mirror = [&](std::int64_t position) { return 2 * position % length == 0; };
  const double turn = (is_inverse ? 2 : -2) * std::numbers::pi;
  std::vector<Number> roots(length);
  for (std::int64_t i = 0; i < length; ++i)
    roots[i] = std::polar(1.0, turn * static_cast<double>(i) / static_cast<double>(length));
  for_each_index({shape[0], shape[2]}, [&](const Extents& index) {
    std::vector<Number> line(length);
    for (std::int64_t i = 0; i < points_read; ++i) {
      const std::int64_t place = (index[0] * given + i) * shape[2] + index[1];
      line[i] = transform.has_real_signal() ? in[place] : Number(in[2 * place], in[2 * place + 1]);
      if (is_half_given) line[(length - i) % length] = is_own_mirror(i) ? line[i].real() : std::conj(line[i]);
    }
    line = transformed(line, roots);
    for (std::int64_t i = 0; i < shape[1]; ++i) {
      const std::int64_t place = (index[0] * shape[1] + i) * shape[2] + index[1];
      out[is_half_given ? place : 2 * place] = line.at(i).real() * scale;
      if (!is_half_given)
        out[2 * place + 1] = transform.has_real_signal() && is_own_mirror(i) ? 0 : line[i].imag() * scale;
    }
  });
  return {as_result(result, call.dtype())};
}

/// The table that `Transform` describes. It is made of nodes, so that a fixed length's is computed while compiling.
Value roots_of_unity(Graph& graph, const Transform& transform) {
  const auto number = [&](const Dim& size) { return size_as(graph, size, ElementType::f64); };
  const Value row = cast(with_axis(iota(graph, transform.root_count()), 1), ElementType::f64);
  const Value first = number(transform.first);
  const Value both = number(transform.first + transform.second);
  const Value turns = select(less(row, first), row / number(transform.length()),
                             select(less(row, both), (row - first) / number(transform.second), (row - both) / first));
  // The imaginary part, which is minus the sine, is the cosine a quarter of a turn later.
  const Value later = turns + cast(iota(graph, 2), ElementType::f64) * 0.25;
  // As the sine of an angle of at most a quarter turn, a cosine keeps its last digits, and its zeros are exact.
  return cast(math("sin", {(0.25 - abs(later - rint(later))) * (2 * std::numbers::pi)}), transform.part_type());
}

Value directly(Value signal, const FourierPlan& plan, const FourierOptions& options, Value scale) {
  const Transform transform{signal.type(), plan.first, plan.second, options};
  return fourier_loops::add_transform(transform, signal, roots_of_unity(signal.graph(), transform), scale);
}

}  // namespace

const OpDef kFourier{.name = "fourier", .kind = OpKind::opaque, .infer = declared_type, .reference = fourier_reference};

FourierPlan FourierPlan::of(const Dim& length, std::int64_t lines) {
  if (!length.is_constant()) return {length, side_for(2 * length - 1, 1), side_for(2 * length - 1, 2), true};
  constexpr std::int64_t kLongestTransform = std::int64_t{1} << 38;
  if (length.constant() < 1 || length.constant() > kLongestTransform)
    throw UserError("a Fourier transform has from 1 to 2^38 points, not {}", length);
  const bool uses_convolution = without_small_factors(length.constant(), fourier_loops::kLargestRadix) > 1;
  const std::int64_t points = uses_convolution ? next_fast_length(2 * length.constant() - 1) : length.constant();
  std::int64_t second = 1;
  if (takes_two_sweeps(points, lines).known() == true) {
    for (second = static_cast<std::int64_t>(std::sqrt(points)); points % second != 0;) --second;
  }
  return {length, points / second, second, uses_convolution};
}

Condition FourierPlan::is_smooth(const Dim& length) {
  std::int64_t multiple = 1;
  for (const auto& [prime, exponent] : kSmoothFactors) {
    for (int i = 0; i < exponent; ++i) multiple *= prime;
  }
  // A number d divides m exactly if (m - 1) / d < m / d.
  const Dim divisor = max(length, 1);
  return Condition::less((multiple - 1) / divisor, multiple / divisor);
}

FourierPlan FourierPlan::of_smooth(const Dim& length, const Dim& lines) {
  // The second sweep takes the root of the greatest square that divides the length.
  Dim root = 1;
  for (const auto& [prime, exponent] : kSmoothFactors) {
    Dim part = 1;
    std::int64_t power = prime;
    for (int i = 0; i < exponent / 2; ++i, power *= prime)
      part = select(Condition::at_most(length % (power * power), 0), power, part);
    root *= part;
  }
  const Dim second = select(takes_two_sweeps(length, lines), root, 1);
  return {length, max(length / second, 1), second};
}

Value fourier(Value signal, const FourierPlan& plan, const FourierOptions& options, Value scale) {
  PLANISH_CHECK(signal.rank() == 4 && (scale.type() == TensorType{Transform{signal.type()}.part_type(), {}}));
  if (!plan.uses_convolution) return directly(signal, plan, options, scale);
  Graph& graph = signal.graph();
  const Dim points = plan.first * plan.second;
  const Value chirp = bluestein::chirp(graph, plan.length, options.is_inverse, scale.dtype());
  const Value response =
      directly(bluestein::filter(chirp, points), plan, {points}, 1 / size_as(graph, points, scale.dtype()));
  const Value spectrum =
      directly(bluestein::modulate(signal, chirp, options.is_half_given), plan, {points}, scalar_like(scale, 1));
  const Value convolved = directly(bluestein::conjugate_product(spectrum, response), plan, {options.bins}, scale);
  return bluestein::demodulate(convolved, chirp, Transform{signal.type()}.has_real_signal(), options.is_half_given);
}

}  // namespace planish::ops
