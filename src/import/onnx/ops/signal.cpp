// Fourier transforms, and the windows and filters that go with them. All of it is computed in f64.

#include <numbers>

#include "import/onnx/ops/families.h"
#include "import/onnx/types.h"

namespace planish::importer::onnx {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

/// The imaginary part may be missing.
struct Complex {
  Value real;
  Value imaginary;

  Complex map(const std::function<Value(Value)>& f) const { return {f(real), imaginary ? f(imaginary) : Value()}; }
};

Complex multiplied(const Complex& a, const Complex& b, Value (*times)(Value, Value)) {
  if (!a.imaginary) return {times(a.real, b.real), times(a.real, b.imaginary)};
  return {times(a.real, b.real) - times(a.imaginary, b.imaginary),
          times(a.real, b.imaginary) + times(a.imaginary, b.real)};
}

/// exp(sign * 2 pi i * row * column / period)
Complex roots_of_unity(Graph& graph, const Dim& rows, const Dim& columns, const Dim& period, double sign) {
  const Value angles =
      cast(iota(graph, period), ElementType::f64) * (sign * kTurn) / size_as(graph, period, ElementType::f64);
  const Value powers = modulo(positions_along(graph, rows, 0, 2) * iota(graph, columns), size_as(graph, period));
  // Exact zeros keep a real bin real, so that its phase does not hang on the sign of a rounding error.
  const auto table = [&](const char* function) {
    const Value values = math(function, {angles});
    return gather(select(less(abs(values), 1e-15), 0, values), powers);
  };
  return {table("cos"), table("sin")};
}

/// The first `bins` of the last axis's transform. A long one is split in two, after Cooley and Tukey.
Complex transformed(const Complex& x, const Dim& bins, double sign) {
  constexpr std::int64_t kLongestDirect = 32;
  Graph& graph = x.real.graph();
  const Dim length = x.real.dim(-1);
  const int last = x.real.rank() - 1;
  std::int64_t rows = 1;
  if (length.is_constant() && length.constant() > kLongestDirect) {
    for (rows = static_cast<std::int64_t>(std::sqrt(length.constant())); length.constant() % rows != 0;) --rows;
  }
  if (rows == 1) return multiplied(x, roots_of_unity(graph, length, bins, length, sign), numpy_matmul);
  const Dim columns = length / rows;
  const Shape folded = joined({axes_of(x.real, 0, last), {rows, columns}});
  Complex y = transformed(x.map([&](Value part) { return swap_last_axes(reshape(part, folded)); }), rows, sign);
  y = multiplied(y, roots_of_unity(graph, columns, rows, length, sign), mul);
  y = transformed(y.map(swap_last_axes), columns, sign);
  return y.map([&](Value part) { return slice(reshape(swap_last_axes(part), x.real.shape()), last, 0, bins); });
}

Complex parts_of(Value x) {
  const std::int64_t count = x.rank() < 2 ? 0 : fixed(x.dim(-1), "whether the signal is complex");
  if (count != 1 && count != 2) throw UserError("the last axis of {} must have 1 or 2 entries", x.type().str());
  x = cast(x, ElementType::f64);
  return {pick(x, x.rank() - 1, 0), count == 2 ? pick(x, x.rank() - 1, 1) : Value()};
}

Value interleaved(const Complex& x, ElementType dtype) {
  return cast(stacked(x.imaginary ? Values{x.real, x.imaginary} : Values{x.real}, x.real.rank()), dtype);
}

Items dft(const Call& call) {
  Graph& graph = call.graph();
  Complex x = parts_of(call.input(0));
  const int last = x.real.rank() - 1;
  const int axis = call.axis_input(2, last + 2, call.opset() < 20 ? 1 : -2);
  if (axis > last) throw UserError("the last axis holds the parts of a number, and cannot be transformed");
  const bool is_inverse = call.flag("inverse");
  const bool is_half_given = call.flag("onesided") && is_inverse;
  const Dim given = x.real.dim(axis);
  const Dim length = call.has_input(1) ? call.size("dft_length", 1) : is_half_given ? (given - 1) * 2 : given;
  graph.require_at_most(1, length, "a transform needs a length of at least 1");

  x = x.map([&](Value part) { return window_of(move_axis(part, axis, last), last, 0, length); });
  if (is_half_given) {
    // The omitted half of the spectrum is the conjugate of this one, so these bins count twice in the real result.
    const Value twice = iota(graph, length) * 2;
    const Value end = size_as(graph, length);
    const Value weights =
        cast(cast(less(0, twice) & less(twice, end), ElementType::i32) + cast(at_most(twice, end), ElementType::i32),
             ElementType::f64);
    x = x.map([&](Value part) { return part * weights; });
  }
  x = transformed(x, call.flag("onesided") && !is_inverse ? length / 2 + 1 : length, is_inverse ? 1 : -1);
  if (is_half_given) x.imaginary = {};
  if (is_inverse) x = x.map([&](Value part) { return part / size_as(graph, length, ElementType::f64); });
  return {interleaved(x.map([&](Value part) { return move_axis(part, last, axis); }), call.input(0).dtype())};
}

Items stft(const Call& call) {
  Graph& graph = call.graph();
  const Value signal = call.input(0).rank() == 2 ? with_axis(call.input(0), 2) : call.input(0, 3);
  const Dim step = call.size("frame_step", 1);
  const Dim length = call.has_input(2)   ? call.input(2, 1).dim(0)
                     : call.has_input(3) ? call.size("frame_length", 3)
                                         : signal.dim(1);
  if (call.has_input(3))
    graph.require_equal(call.size("frame_length", 3), length, "the window must be as long as a frame");
  graph.require_at_most(1, min(step, length), "frames need a length and a step of at least 1");
  graph.require_at_most(length, signal.dim(1), "the signal is shorter than a frame");
  const Value starts = positions_along(graph, (signal.dim(1) - length) / max(step, 1) + 1, 0, 2) * size_as(graph, step);
  const Complex frames = parts_of(signal).map([&](Value part) {
    part = gather(part, starts + iota(graph, length), 1);
    return call.has_input(2) ? part * cast(call.input(2), ElementType::f64) : part;
  });
  return {interleaved(transformed(frames, call.flag("onesided", true) ? length / 2 + 1 : length, -1), signal.dtype())};
}

/// A sum of cosines, whose signs alternate.
Items cosine_window(const Call& call, const std::vector<double>& coefficients) {
  const Dim size = call.size("size", 0);
  const Value period = size_as(call.graph(), call.flag("periodic", true) ? size : size - 1, ElementType::f64);
  const Value angles = cast(iota(call.graph(), size), ElementType::f64) * kTurn / period;
  Value window;
  for (int i = 0; i < std::ssize(coefficients); ++i)
    window = plus_optional(math("cos", {angles * i}) * (i % 2 == 0 ? coefficients[i] : -coefficients[i]), window);
  return {encoded(window, call.integer("output_datatype", kFloatType))};
}

Items hamming_window(const Call& call) {
  if (call.opset() < 29) return cosine_window(call, {25.0 / 46, 21.0 / 46});
  return cosine_window(call, {call.real("alpha", 0.54), call.real("beta", 0.46)});
}

Items mel_weight_matrix(const Call& call) {
  Graph& graph = call.graph();
  const Dim filters = call.size("num_mel_bins", 0);
  const Dim length = call.size("dft_length", 1);
  const auto number = [&](std::size_t input) { return cast(as_scalar(call.input(input)), ElementType::f64); };
  // The mel scale, but for a factor that cancels.
  const Value low = math("log1p", {number(3) / 700});
  const Value spacing = (math("log1p", {number(4) / 700}) - low) / (number(0) + 2);
  const Value hertz = math("expm1", {cast(iota(graph, filters + 2), ElementType::f64) * spacing + low}) * 700;
  const Value edges = floor(hertz * (number(1) + 1) / number(2));
  const Value left = slice(edges, 0, 0, filters);
  const Value centre = slice(edges, 0, 1, filters);
  const Value right = slice(edges, 0, 2, filters);
  const Value bin = cast(positions_along(graph, length / 2 + 1, 0, 2), ElementType::f64);
  const Value slope = select(less(bin, centre), (bin - left) / (centre - left), (right - bin) / (right - centre));
  return {encoded(select(equal(bin, centre), 1, relu(slope)), call.integer("output_datatype", kFloatType))};
}

}  // namespace

Importers signal_importers() {
  return {
      {"BlackmanWindow", [](const Call& call) { return cosine_window(call, {0.42, 0.5, 0.08}); }},
      {"DFT", dft},
      {"HammingWindow", hamming_window},
      {"HannWindow", [](const Call& call) { return cosine_window(call, {0.5, 0.5}); }},
      {"MelWeightMatrix", mel_weight_matrix},
      {"STFT", stft},
  };
}

}  // namespace planish::importer::onnx
