// The element-wise steps of Bluestein's algorithm.
#include <numbers>

#include "ir/graph/arithmetic.h"
#include "ir/graph/fourier.h"

namespace planish::ops {

using namespace graph;

namespace {

/// The parts of a signal, each [outer, length, inner, 1].
struct SignalParts {
  static SignalParts of(Value signal) {
    if (signal.dtype() == ElementType::c64) return {real_part(signal), imaginary_part(signal)};
    return {slice(signal, 3, 0, 1), signal.dim(3) == 2 ? slice(signal, 3, 1, 1) : scalar_like(signal, 0)};
  }
  Value joined() const {
    return real.dtype() == ElementType::f32 ? make_complex(real, imaginary) : concat({real, imaginary}, 3);
  }
  SignalParts conjugate() const { return {real, 0 - imaginary}; }
  SignalParts operator*(const SignalParts& other) const {
    return {real * other.real - imaginary * other.imaginary, real * other.imaginary + imaginary * other.real};
  }

  Value real;
  Value imaginary;
};

Value signal_positions(Graph& graph, const Dim& count) { return along(iota(graph, count), 1, 4); }

/// True at those positions of `signal` where the spectrum of a real signal is real.
Value has_real_bin(Value signal, Value chirp) {
  const Value twice = signal_positions(signal.graph(), signal.dim(1)) * 2;
  return equal(twice, 0) | equal(twice, size_as(signal.graph(), chirp.dim(1)));
}

}  // namespace

Value bluestein::chirp(Graph& graph, const Dim& length, bool is_inverse, ElementType part_type) {
  // The squares are reduced as integers, so that a long chirp's angles are as exact as a short one's.
  const Value positions = signal_positions(graph, length);
  const Value squares = modulo(positions * positions, size_as(graph, 2 * length));
  const Value angles = cast(squares, ElementType::f64) * ((is_inverse ? 1 : -1) * std::numbers::pi) /
                       size_as(graph, length, ElementType::f64);
  return SignalParts{cast(math("cos", {angles}), part_type), cast(math("sin", {angles}), part_type)}.joined();
}

Value bluestein::filter(Value chirp, const Dim& points) {
  Graph& graph = chirp.graph();
  // The filter wraps around. Its middle reaches no bin that is kept, and zeros there add no rounding error.
  const Value distances = minimum(iota(graph, points), size_as(graph, points) - iota(graph, points));
  const Value is_near = along(less(distances, size_as(graph, chirp.dim(1))), 1, 4);
  const SignalParts taps = SignalParts::of(gather(chirp, distances, 1)).conjugate();
  return SignalParts{select(is_near, taps.real, 0), select(is_near, taps.imaginary, 0)}.joined();
}

Value bluestein::modulate(Value signal, Value chirp, bool is_half_given) {
  const Dim count = min(signal.dim(1), is_half_given ? chirp.dim(1) / 2 + 1 : chirp.dim(1));
  const Value used = slice(signal, 1, 0, count);
  SignalParts x = SignalParts::of(used);
  if (is_half_given) {
    // A point and its omitted conjugate add up to twice the real part of what the point gives alone.
    const Value is_alone = has_real_bin(used, chirp);
    x = {select(is_alone, x.real, x.real * 2), select(is_alone, 0, x.imaginary * 2)};
  }
  return (x * SignalParts::of(slice(chirp, 1, 0, count))).joined();
}

Value bluestein::conjugate_product(Value spectrum, Value response) {
  return (SignalParts::of(spectrum) * SignalParts::of(response)).conjugate().joined();
}

Value bluestein::demodulate(Value convolved, Value chirp, bool is_real_signal, bool is_half_given) {
  SignalParts y = SignalParts::of(convolved).conjugate() * SignalParts::of(slice(chirp, 1, 0, convolved.dim(1)));
  if (is_half_given) return y.real;
  if (is_real_signal) y.imaginary = select(has_real_bin(convolved, chirp), 0, y.imaginary);
  return y.joined();
}

}  // namespace planish::ops
