// Convolutions and pools.
#include <utility>

#include "base/order.h"
#include "base/text.h"
#include "import/onnx/ops/families.h"
#include "ir/layers/activations.h"

namespace planish::importer::onnx {
namespace {

std::string auto_pad(const Call& call) {
  return call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""});
}

/// With the pads as written, or with none if auto_pad is to decide them.
Window explicit_window(const Call& call, const Extents& kernel, std::size_t input_rank) {
  const std::size_t rank = kernel.size();
  Extents pads = call.integers("pads", Extents(2 * rank, 0));
  Window window{kernel, call.integers("strides", Extents(rank, 1)), call.integers("dilations", Extents(rank, 1))};
  if (pads.size() != 2 * rank) throw UserError("expected {} pads, got {}", 2 * rank, pads.size());
  if (const std::string mode = auto_pad(call); mode != "NOTSET" && !mode.empty()) pads.assign(2 * rank, 0);
  window.pads_before.assign(pads.begin(), pads.begin() + window.rank());
  window.pads_after.assign(pads.begin() + window.rank(), pads.end());
  window.check(input_rank);
  return window;
}

/// Under ceil_mode, pads the end for one more window, unless that would start beyond the input.
Window with_ceil_mode(const Call& call, Value x, Window window) {
  if (!call.flag("ceil_mode")) return window;
  for (int axis = 0; axis < window.rank(); ++axis) {
    const std::int64_t stride = window.strides[axis];
    const Dim end_of_input = x.dim(axis + 1) + window.pads_before[axis];
    const Dim last =
        min(ceil_div(end_of_input + window.pads_after[axis] - window.span(axis), stride), (end_of_input - 1) / stride);
    window.pads_after[axis] = max(window.pads_after[axis], last * stride + window.span(axis) - end_of_input);
  }
  return window;
}

Value with_bias(Value y, Value bias) { return channels_first(bias ? y + reshape(bias, {y.dim(-1)}) : y); }

/// Splits the filter's taps along one axis into [taps of a phase, phases], with zeros for the gaps of a dilation.
Value by_phase(Value weights, int axis, std::int64_t stride, std::int64_t dilation) {
  const auto with_extents = [&](Value x, int replaced, const Shape& extents) {
    return reshape(x, joined({axes_of(x, 0, axis), extents, axes_of(x, axis + replaced)}));
  };
  const Dim& size = weights.dim(axis);
  const Dim taps = ceil_div((size - 1) * dilation + 1, stride);
  const Value spaced =
      with_extents(window_of(with_axis(weights, axis + 1), axis + 1, 0, dilation), 2, {size * dilation});
  return reverse(with_extents(window_of(spaced, axis, 0, taps * stride), 1, {taps, stride}), axis);
}

/// Output positions that are equal modulo the stride form a phase, and each phase is an ordinary convolution. One
/// convolution therefore gives all phases as channels, and no product with an inserted zero is computed.
Value unpadded_transposed_conv(Value x, Value weights, const Window& window, std::int64_t groups) {
  const int rank = window.rank();
  const Dim& outputs = weights.dim(1);
  Value taps = reshape(weights, joined({{groups, weights.dim(0) / groups}, axes_of(weights, 1)}));
  Window plain = Window::square(rank, 1);
  Order tap_order(2 * rank + 3);
  Order result_order(2 * rank + 3);
  for (int axis = 0; axis < rank; ++axis) {
    taps = by_phase(taps, 3 + 2 * axis, window.strides[axis], window.dilations[axis]);
    plain.kernel[axis] = taps.dim(3 + 2 * axis).constant();
    plain.pads_before[axis] = plain.pads_after[axis] = plain.kernel[axis] - 1;
    tap_order[axis] = 3 + 2 * axis;
    tap_order[rank + 2 + axis] = 4 + 2 * axis;
    result_order[1 + 2 * axis] = 1 + axis;
    result_order[2 + 2 * axis] = rank + 2 + axis;
  }
  tap_order[rank] = 1;  // Then the groups, at axis 0.
  tap_order.back() = 2;
  result_order[2 * rank + 1] = rank + 1;
  result_order.back() = 2 * rank + 2;

  const Shape phases(window.strides.begin(), window.strides.end());
  taps = reshape(transpose(taps, tap_order),
                 joined({plain.kernel_shape(), {taps.dim(1), product(phases) * groups * outputs}}));
  const Value y = conv(x, taps, plain, groups);
  Shape shape = y.shape();
  for (int axis = 0; axis < rank; ++axis) shape[axis + 1] *= phases[axis];
  shape.back() = groups * outputs;
  return reshape(transpose(reshape(y, joined({axes_of(y, 0, rank + 1), {groups}, phases, {outputs}})), result_order),
                 shape);
}

Items conv_transpose(const Call& call) {
  const Value x = channels_last(call.input(0));
  const Window window = explicit_window(call, kernel_of(call, call.input(1)), x.rank());
  const Extents extra = call.integers("output_padding", Extents(window.rank(), 0));
  const Extents wanted = call.integers("output_shape", {});
  if (std::ssize(extra) != window.rank() || (!wanted.empty() && std::ssize(wanted) < window.rank()))
    throw UserError("output_padding and output_shape need an entry for each of {} axes", window.rank());
  const std::string mode = auto_pad(call);
  Value y = unpadded_transposed_conv(x, call.input(1), window, call.count("group", 1));
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Dim full = (x.dim(axis + 1) - 1) * window.strides[axis] + window.span(axis) + extra[axis];
    Dim start = window.pads_before[axis];
    Dim count = full - start - window.pads_after[axis];
    if (!wanted.empty() || mode.starts_with("SAME")) {
      count = wanted.empty() ? x.dim(axis + 1) * window.strides[axis] : wanted[wanted.size() - window.rank() + axis];
      start = (max(full - count, 0) + (mode == "SAME_UPPER" ? 0 : 1)) / 2;
    }
    call.graph().require_at_most(0, count, "the pads remove more than there is");
    y = window_of(y, axis + 1, start, count);
  }
  return {with_bias(y, call.optional(2))};
}

Items causal_conv(const Call& call) {
  const Value x = call.input(0, 3);
  const Value weights = call.input(1, 3);
  const Window window{kernel_of(call, weights), {1}, {call.count("dilation", 1)}, {0}, {0}};
  const Shape state{x.dim(0), x.dim(1), window.span(0) - 1};
  const Value whole =
      concat({call.has_input(3) ? reshape(call.input(3), state) : filled(call.graph(), x.dtype(), state, 0), x}, 2);
  const std::int64_t channels = fixed(x.dim(1), "the number of channels");
  const Value bias = call.optional(2);
  const Value y =
      x.dim(2) == 0 ? x : with_bias(conv(channels_last(whole), kernel_first(weights), window, channels), bias);
  const bool is_plain = call.choice("activation", {"none", "silu", "swish"}) == "none";
  return {is_plain ? y : layers::swish(y, 1), slice(whole, 2, x.dim(2), state[2])};
}

/// The axes of a table are [outputs, taps] or [taps, outputs].
enum class TapOrder : std::uint8_t { outputs_first, taps_first };

Values coordinates_of_taps(Graph& graph, const Window& window, const Shape& outputs, TapOrder order) {
  const int rank = window.rank();
  const int first_tap = order == TapOrder::taps_first ? 0 : rank;
  const Shape outer = first_tap == 0 ? window.kernel_shape() : outputs;
  const Shape inner = first_tap == 0 ? outputs : window.kernel_shape();
  Values coordinates;
  for (int axis = 0; axis < rank; ++axis) {
    const Value starts =
        positions_along(graph, outputs[axis], rank - first_tap + axis, 2 * rank) * size_as(graph, window.strides[axis]);
    const Value steps = positions_along(graph, window.kernel[axis], first_tap + axis, 2 * rank) *
                        size_as(graph, window.dilations[axis]);
    const Value read = broadcast(starts + steps - size_as(graph, window.pads_before[axis]), joined({outer, inner}));
    coordinates.push_back(reshape(read, {product(outer), product(inner)}));
  }
  return coordinates;
}

struct Taps {
  Value positions;  ///< In the flattened image.
  Value is_inside;
};

Taps taps_in(Graph& graph, const Window& window, const Shape& image, const Shape& outputs, TapOrder order) {
  const Values coordinates = coordinates_of_taps(graph, window, outputs, order);
  Taps taps{size_as(graph, 0), filled(graph, ElementType::boolean, {}, 1)};
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Value extent = size_as(graph, image[axis]);
    taps.positions = taps.positions * extent + coordinates[axis];
    taps.is_inside = taps.is_inside & less(-1, coordinates[axis]) & less(coordinates[axis], extent);
  }
  return taps;
}

/// Converts row-major positions in `image`.
Value column_major(Value positions, const Shape& image) {
  Value result = size_as(positions.graph(), 0);
  for (std::size_t axis = image.size(); axis-- > 0;) {
    const Value extent = size_as(positions.graph(), image[axis]);
    result = result * extent + (positions - positions / extent * extent);
    positions = positions / extent;
  }
  return result;
}

Items max_pool(const Call& call) {
  const Value x = channels_last(call.input(0));
  const Window window = with_ceil_mode(call, x, read_window(call, x.shape(), call.integers("kernel_shape", {})));
  const Value y = channels_first(pool(Reduction::max, x, window));
  if (!call.has_output(1)) return {y};

  Graph& graph = call.graph();
  const Shape image = axes_of(call.input(0), 2);
  const Dim planes = y.dim(0) * y.dim(1);
  // The taps come before the outputs, along which vectors then run. The first tap has the lowest position.
  const auto [positions, is_inside] = taps_in(graph, window, image, axes_of(y, 2), TapOrder::taps_first);
  const Value seen = gather(reshape(call.input(0), {planes, product(image)}), positions, 1);
  const Value is_largest = (equal(seen, reshape(y, {planes, 1, seen.dim(2)})) | is_nan(seen)) & is_inside;
  Value within = -reduce(Reduction::max, select(is_largest, -positions, size_as(graph, 0 - product(image))), {1});
  if (call.flag("storage_order")) within = column_major(within, image);
  return {y, reshape(within + positions_along(graph, planes, 0, 3) * size_as(graph, product(image)), y.shape())};
}

Items import_average_pool(const Call& call) {
  const Value x = channels_last(call.input(0));
  const Window window = read_window(call, x.shape(), call.integers("kernel_shape", {}));
  const Window extended = with_ceil_mode(call, x, window);
  // As in PyTorch, what ceil_mode adds is never counted as padding.
  return {channels_first(
      average_pool(x, extended, call.flag("count_include_pad") ? window : Window::square(window.rank(), 1)))};
}

Items lp_pool(const Call& call) {
  const Value x = channels_last(call.input(0));
  const Window window = with_ceil_mode(call, x, read_window(call, x.shape(), call.integers("kernel_shape", {})));
  const Value p = scalar_like(x, static_cast<double>(call.count("p", 2)));
  return {channels_first(pow(pool(Reduction::sum, pow(abs(x), p), window), 1 / p))};
}

Items max_unpool(const Call& call) {
  const Value x = call.input(0);
  const Window window = explicit_window(call, call.integers("kernel_shape", {}), x.rank());
  Shape shape = x.shape();
  for (int axis = 0; axis < window.rank(); ++axis) {
    shape[axis + 2] = (shape[axis + 2] - 1) * window.strides[axis] + window.span(axis) - window.pads_before[axis] -
                      window.pads_after[axis];
  }
  shape = call.sizes("output_shape", 2, false, x.rank()).value_or(shape);
  const Value positions = checked_ids(flatten(call.input(1)), product(shape));
  return {reshape(scatter(filled(call.graph(), x.dtype(), {product(shape)}, 0), positions, flatten(x)), shape)};
}

/// How many taps along `axis` one slice of `sum_of_shifted_taps` takes. Without dilation, a stride's worth of taps fill
/// different phases, and can share a slice.
std::int64_t taps_in_a_slice(const Window& window, int axis) {
  return window.dilations[axis] == 1 ? window.strides[axis] : 1;
}

/// Some taps of the windows, as a slice and a padding of [batch, channels, taps..., windows...].
struct ShiftedTaps {
  Value values;
  Shape before;
  Shape after;
};

/// Positions of the image that are equal modulo the stride form a phase, within which a tap's windows are only shifted.
/// The image is therefore a sum of padded slices, in which the axes of taps become those of phases.
Value sum_of_shifted_taps(Value x, const Window& window, const Shape& image, const Shape& outputs) {
  const int rank = window.rank();
  Shape shape{x.dim(0), x.dim(1) / window.taps()};
  const Value all = reshape(x, joined({shape, window.kernel_shape(), outputs}));
  std::vector<ShiftedTaps> parts{{all, Shape(all.rank()), Shape(all.rank())}};
  Order interleaved{0, 1};
  for (int axis = 0; axis < rank; ++axis) {
    const std::int64_t stride = window.strides[axis];
    const std::int64_t together = taps_in_a_slice(window, axis);
    const Dim first = window.pads_before[axis] / stride;
    const Dim length = ceil_div(window.pads_before[axis] + image[axis], stride) - first;
    const int taps = 2 + axis;
    const int windows = taps + rank;
    for (const ShiftedTaps& whole : std::exchange(parts, {})) {
      for (std::int64_t tap = 0; tap < window.kernel[axis]; tap += together) {
        const std::int64_t offset = tap * window.dilations[axis];
        ShiftedTaps& part = parts.emplace_back(whole);
        part.values = slice(whole.values, taps, tap, std::min(together, window.kernel[axis] - tap));
        part.before[taps] = offset % stride;
        part.after[taps] = stride - part.before[taps] - part.values.dim(taps);
        part.before[windows] = offset / stride - first;
        part.after[windows] = length - part.before[windows] - all.dim(windows);
      }
    }
    interleaved.insert(interleaved.end(), {windows, taps});
    shape.push_back(length * stride);
  }
  Values terms;
  for (const auto& [values, before, after] : parts) terms.push_back(pad(values, before, after, scalar_like(x, 0)));
  Value y = reshape(transpose(combined(terms, x.dtype() == ElementType::boolean ? bit_or : add), interleaved), shape);
  for (int axis = 0; axis < rank; ++axis)
    y = slice(y, 2 + axis, window.pads_before[axis] % window.strides[axis], image[axis]);
  return y;
}

Items col2im(const Call& call) {
  Graph& graph = call.graph();
  const Value x = call.input(0, 3);
  const Shape image = call.required_sizes("image_shape", 1);
  const Window window = explicit_window(call, call.numbers("block_shape", 2).value_or(Extents()), image.size() + 2);
  const Shape padded = window.output_shape(graph, joined({{1}, image, {1}}));
  const Shape outputs(padded.begin() + 1, padded.end() - 1);
  // Each slice has code of its own, so windows that overlap very often are scattered instead.
  constexpr std::int64_t kMostSlices = 64;
  Dim slices = 1;
  for (int axis = 0; axis < window.rank(); ++axis)
    slices *= ceil_div(window.kernel[axis], taps_in_a_slice(window, axis));
  if (provably_at_most(slices, kMostSlices)) return {sum_of_shifted_taps(x, window, image, outputs)};

  const Taps taps = taps_in(graph, window, image, outputs, TapOrder::outputs_first);
  const Dim channels = x.dim(1) / window.taps();
  const Dim planes = x.dim(0) * channels;
  const Value columns = swap_last_axes(reshape(x, {planes, window.taps(), product(outputs)}));
  const Value positions = taps.positions + positions_along(graph, planes, 0, 3) * size_as(graph, product(image));
  const Value sums = scatter(filled(graph, x.dtype(), {planes * product(image)}, 0), flatten(positions),
                             flatten(select(taps.is_inside, columns, 0)), Reduction::sum);
  return {reshape(sums, joined({{x.dim(0), channels}, image}))};
}

}  // namespace

Extents kernel_of(const Call& call, Value weights) {
  Extents kernel;
  for (const Dim& size : axes_of(weights, 2)) kernel.push_back(fixed(size, "the kernel's size"));
  if (const Extents given = call.integers("kernel_shape", kernel); given != kernel)
    throw UserError("kernel_shape is [{}], but the weights are {}", join(given, ","), weights.type().str());
  return kernel;
}

Window read_window(const Call& call, const Shape& input, const Extents& kernel) {
  Window window = explicit_window(call, kernel, input.size());
  const std::string mode = auto_pad(call);
  for (int axis = 0; axis < window.rank() && mode.starts_with("SAME"); ++axis) {
    const Dim& extent = input[axis + 1];
    const Dim total =
        max((ceil_div(extent, window.strides[axis]) - 1) * window.strides[axis] + window.span(axis) - extent, 0);
    window.pads_before[axis] = mode == "SAME_UPPER" ? total / 2 : ceil_div(total, 2);
    window.pads_after[axis] = total - window.pads_before[axis];
  }
  return window;
}

Values tap_coordinates(Graph& graph, const Window& window, const Shape& outputs) {
  return coordinates_of_taps(graph, window, outputs, TapOrder::outputs_first);
}

Value convolve(const Call& call, Value x, Value weights, Value bias) {
  x = channels_last(x);
  const Window window = read_window(call, x.shape(), kernel_of(call, weights));
  return with_bias(conv(x, kernel_first(weights), window, call.integer("group", 1)), bias);
}

Importers windows_importers() {
  return {
      {"AveragePool", in_f32(import_average_pool)},
      {"CausalConvWithState", in_f32(causal_conv)},
      {"Col2Im", in_f32(col2im)},
      {"Conv",
       in_f32([](const Call& call) { return Items{convolve(call, call.input(0), call.input(1), call.optional(2))}; })},
      {"ConvTranspose", in_f32(conv_transpose)},
      {"LpPool", in_f32(lp_pool)},
      {"MaxPool", max_pool},
      {"MaxUnpool", max_unpool},
  };
}

}  // namespace planish::importer::onnx
