// Fourier transforms, and the windows and filters that go with them. All of it is computed in f64.

#include <numbers>

#include "import/onnx/ops/families.h"
#include "import/onnx/types.h"
#include "ir/graph/fourier.h"

namespace planish::importer::onnx {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

Value by_plan(Value signal, const FourierPlan& plan, const FourierOptions& options) {
  const Value scale = 1 / size_as(signal.graph(), options.is_inverse ? plan.length : 1, ElementType::f64);
  return fourier(cast(signal, ElementType::f64), plan, options, scale);
}

/// Transforms `x`, whose last axis has the one or two parts of each number, along `axis`. The result has `dtype`.
/// The plan is made for at least `fewest_lines` transforms at a time.
Value transformed(Value x, int axis, const Dim& length, const FourierOptions& options, ElementType dtype,
                  std::int64_t fewest_lines = 1) {
  Graph& graph = x.graph();
  const int last = x.rank() - 1;
  const Value signal =
      reshape(x, {product(x.shape(), 0, axis), x.dim(axis), product(x.shape(), axis + 1, last), x.dim(last)});
  const Dim lines = signal.dim(0) * signal.dim(2);
  const FourierPlan general = FourierPlan::of(length, std::max(graph.typical(lines), fewest_lines));
  Value y;
  if (length.is_constant()) {
    y = by_plan(signal, general, options);
  } else {
    // Bluestein's algorithm takes ten times as long as a direct transform, so each run checks if its length needs it.
    Region direct(graph);
    Region convolving(graph);
    y = branch(graph, FourierPlan::is_smooth(length).as_number(), direct,
               {cast(by_plan(direct(signal), FourierPlan::of_smooth(length, lines), options), dtype)}, convolving,
               {cast(by_plan(convolving(signal), general, options), dtype)})[0];
  }
  return cast(reshape(y, joined({axes_of(x, 0, axis), {options.bins}, axes_of(x, axis + 1, last), {y.dim(3)}})), dtype);
}

Value checked_signal(Value x) {
  const std::int64_t count = x.rank() < 2 ? 0 : fixed(x.dim(-1), "whether the signal is complex");
  if (count != 1 && count != 2) throw UserError("the last axis of {} must have 1 or 2 entries", x.type().str());
  return x;
}

Items dft(const Call& call) {
  const Value x = checked_signal(call.input(0));
  const int axis = call.axis_input(2, x.rank(), call.opset() < 20 ? 1 : -2);
  if (axis == x.rank() - 1) throw UserError("the last axis holds the parts of a number, and cannot be transformed");
  const bool is_inverse = call.flag("inverse");
  const bool is_half_given = call.flag("onesided") && is_inverse;
  const Dim& given = x.dim(axis);
  const Dim length = call.has_input(1) ? call.size("dft_length", 1) : is_half_given ? (given - 1) * 2 : given;
  call.graph().require_at_most(1, length, "a transform needs a length of at least 1");
  const Dim bins = call.flag("onesided") && !is_inverse ? length / 2 + 1 : length;
  return {transformed(x, axis, length, {bins, is_inverse, is_half_given}, x.dtype())};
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
  const Dim& parts = checked_signal(signal).dim(2);
  const Shape shape{signal.dim(0), (signal.dim(1) - length) / max(step, 1) + 1, length, parts};
  Value frames = as_strided(flatten(signal), shape, {signal.dim(1) * parts, step * parts, parts, 1}, 0);
  frames = cast(frames, ElementType::f64);
  if (call.has_input(2)) frames = frames * with_axis(cast(call.input(2), ElementType::f64), 1);
  // A signal of a free length has many frames, however short the guess at that length is.
  constexpr std::int64_t kUsualFrames = 100;
  const Dim bins = call.flag("onesided", true) ? length / 2 + 1 : length;
  return {transformed(frames, 2, length, {bins}, signal.dtype(), shape[1].is_constant() ? 1 : kUsualFrames)};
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
