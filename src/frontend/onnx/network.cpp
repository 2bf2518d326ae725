// Products, windows, norms and reductions.
#include "base/order.h"
#include "frontend/onnx/call.h"

namespace planish::frontend::onnx {

using graph::Reduction;
using graph::Window;

namespace {

/// `x` has its channels last.
Window read_window(const Call& call, Value x, const Extents& kernel) {
  const std::size_t rank = kernel.size();
  const Extents pads = call.integers("pads", Extents(2 * rank, 0));
  Window window{kernel, call.integers("strides", Extents(rank, 1)), call.integers("dilations", Extents(rank, 1))};
  if (pads.size() != 2 * rank) throw UserError("expected {} pads, got {}", 2 * rank, pads.size());
  window.pads_before.assign(pads.begin(), pads.begin() + window.rank());
  window.pads_after.assign(pads.begin() + window.rank(), pads.end());
  window.check(x.rank());

  const std::string mode = call.text("auto_pad", "NOTSET");
  if (mode == "NOTSET" || mode == "VALID" || mode.empty()) return window;
  if (mode != "SAME_UPPER" && mode != "SAME_LOWER") throw UserError("unknown auto_pad '{}'", mode);
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Dim& extent = x.dim(axis + 1);
    const Dim total =
        max((ceil_div(extent, window.strides[axis]) - 1) * window.strides[axis] + window.span(axis) - extent, 0);
    window.pads_before[axis] = mode == "SAME_UPPER" ? total / 2 : ceil_div(total, 2);
    window.pads_after[axis] = total - window.pads_before[axis];
  }
  return window;
}

/// Under ceil_mode, pads the end for one more window, unless that would start beyond the input.
Window with_ceil_mode(const Call& call, Value x, Window window) {
  if (call.integer("ceil_mode", 0) == 0) return window;
  for (int axis = 0; axis < window.rank(); ++axis) {
    const std::int64_t stride = window.strides[axis];
    const Dim end_of_input = x.dim(axis + 1) + window.pads_before[axis];
    const Dim last =
        min(ceil_div(end_of_input + window.pads_after[axis] - window.span(axis), stride), (end_of_input - 1) / stride);
    window.pads_after[axis] = max(window.pads_after[axis], last * stride + window.span(axis) - end_of_input);
  }
  return window;
}

/// A vector with one entry for each channel of `x`, which has them last.
Value per_channel(const Call& call, std::size_t position, Value x) {
  return ops::reshape(ops::cast(call.input(position), x.dtype()), {x.dim(-1)});
}

Values conv(const Call& call) {
  const Value x = ops::channels_last(call.input(0));
  const Value weights = ops::kernel_first(call.input(1));
  const Shape kernel(weights.shape().begin(), weights.shape().end() - 2);
  if (!std::ranges::all_of(kernel, &Dim::is_constant))
    throw UserError("the kernel's size is free; pin it with --shape");
  const Window window = read_window(call, x, call.integers("kernel_shape", evaluate(kernel, {})));
  const Value y = ops::conv(x, weights, window, call.integer("group", 1));
  return {ops::channels_first(call.has_input(2) ? ops::add(y, per_channel(call, 2, y)) : y)};
}

Values max_pool(const Call& call) {
  const Value x = ops::channels_last(call.input(0));
  const Window window = read_window(call, x, call.integers("kernel_shape", {}));
  return {ops::channels_first(ops::pool(Reduction::max, x, with_ceil_mode(call, x, window)))};
}

Values average_pool(const Call& call) {
  const Value x = ops::channels_last(call.input(0));
  const Window window = read_window(call, x, call.integers("kernel_shape", {}));
  const Window counted = call.integer("count_include_pad", 0) != 0 ? window : Window::square(window.rank(), 1);
  return {ops::channels_first(ops::average_pool(x, with_ceil_mode(call, x, window), counted))};
}

Values batch_norm(const Call& call) {
  if (call.integer("training_mode", 0) != 0)
    throw UserError("training mode is not supported; export the model in eval mode");
  if (call.integer("spatial", 1) == 0) throw UserError("spatial=0 is not supported");
  const bool is_image = call.input(0).rank() > 2;
  const Value x = is_image ? ops::channels_last(call.input(0)) : call.input(0);
  if (x.rank() < 2) throw UserError("expected [batch, channels...], not {}", x.type().str());
  const Values statistics{per_channel(call, 1, x), per_channel(call, 2, x), per_channel(call, 3, x),
                          per_channel(call, 4, x)};
  const Value y =
      ops::batch_norm(x, statistics[0], statistics[1], statistics[2], statistics[3], call.real("epsilon", 1e-5));
  return {is_image ? ops::channels_first(y) : y};
}

Values gemm(const Call& call) {
  const auto matrix = [&](std::size_t position, const char* flag) {
    return ops::transpose(call.input(position), call.integer(flag, 0) != 0 ? Order{1, 0} : Order{0, 1});
  };
  const auto scaled = [&](Value x, const char* factor) {
    return call.real(factor, 1) == 1 ? x : ops::mul(x, ops::scalar_like(x, call.real(factor, 1)));
  };
  const Value a = matrix(0, "transA");
  const Value y = scaled(ops::matmul(a, matrix(1, "transB")), "alpha");
  return {call.has_input(2) && call.real("beta", 1) != 0 ? ops::add(y, scaled(call.input(2), "beta")) : y};
}

Values matmul(const Call& call) {
  const Value a = call.input(0);
  const Value b = call.input(1);
  if (a.rank() == 0 || b.rank() == 0) throw UserError("cannot multiply a scalar as a matrix");
  const Value y = ops::matmul(ops::with_rank(a, 2), b.rank() == 1 ? ops::reshape(b, {b.dim(0), 1}) : b);
  Shape shape = y.shape();
  if (a.rank() == 1) shape.erase(shape.end() - 2);
  if (b.rank() == 1) shape.pop_back();
  return {ops::reshape(y, shape)};
}

Extents axes_from(int first, Value x) {
  Extents axes = identity_order(x.rank());
  axes.erase(axes.begin(), axes.begin() + std::min(first, x.rank()));
  return axes;
}

Values softmax(const Call& call) {
  // Before opset 13, it took all axes from `axis` on as one.
  const bool one_axis = call.opset() >= 13;
  const Value x = call.input(0);
  const int axis = checked_axis(call.integer("axis", one_axis ? -1 : 1), x.rank());
  return {ops::softmax(x, one_axis ? Extents{axis} : axes_from(axis, x))};
}

using Reducer = Value (*)(Value, const Extents&);

Value sum_over(Value x, const Extents& axes) { return ops::reduce(Reduction::sum, x, axes); }
Value max_over(Value x, const Extents& axes) { return ops::reduce(Reduction::max, x, axes); }

auto global_pool(Reducer reduce) {
  return [reduce](const Call& call) { return Values{reduce(call.input(0), axes_from(2, call.input(0)))}; };
}

auto reduction(Reducer reduce) {
  return [reduce](const Call& call) -> Values {
    const Value x = call.input(0);
    Extents axes = call.axes(1, x.rank()).value_or(Extents());
    if (axes.empty() && call.integer("noop_with_empty_axes", 0) == 0) axes = axes_from(0, x);
    const Value y = reduce(x, axes);
    if (call.integer("keepdims", 1) != 0) return {y};
    Order kept = identity_order(x.rank());
    std::erase_if(kept, [&](std::int64_t axis) { return std::ranges::count(axes, axis) > 0; });
    return {ops::reshape(y, permuted(x.shape(), kept))};
  };
}

}  // namespace

void add_network_importers(Importers& importers) {
  importers.insert({
      {"AveragePool", average_pool},
      {"BatchNormalization", batch_norm},
      {"Conv", conv},
      {"Gemm", gemm},
      {"GlobalAveragePool", global_pool(ops::mean)},
      {"GlobalMaxPool", global_pool(max_over)},
      {"MatMul", matmul},
      {"MaxPool", max_pool},
      {"ReduceMax", reduction(max_over)},
      {"ReduceMean", reduction(ops::mean)},
      {"ReduceSum", reduction(sum_over)},
      {"Softmax", softmax},
  });
}

}  // namespace planish::frontend::onnx
