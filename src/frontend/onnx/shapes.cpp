// Operators that make, measure and rearrange tensors.
#include "base/order.h"
#include "base/text.h"
#include "frontend/onnx/call.h"

namespace planish::frontend::onnx {
namespace {

Values constant(const Call& call) {
  for (const char* name : {"value", "sparse_value"}) {
    if (const std::optional<Tensor> tensor = call.tensor(name)) return {ops::constant(call.graph(), *tensor)};
  }
  for (const std::string name : {"value_int", "value_ints", "value_float", "value_floats"}) {
    const formats::onnx::Attribute* given = call.attribute(name);
    if (!given) continue;
    const Tensor list = name.starts_with("value_int")
                            ? Tensor::of(DType::i64, {std::ssize(given->integers)}, given->integers)
                            : Tensor::of(DType::f32, {std::ssize(given->reals)}, given->reals);
    const Value value = ops::constant(call.graph(), list);
    return {name.ends_with('s') ? value : as_scalar(value)};
  }
  throw UserError("only numeric constants are supported");
}

Values constant_of_shape(const Call& call) {
  const Tensor fill = call.tensor("value").value_or(Tensor::of<float>(DType::f32, {}, {0}));
  return {ops::broadcast(as_scalar(ops::constant(call.graph(), fill)), call.required_sizes("shape", 0))};
}

Values shape_of(const Call& call) {
  const Shape& shape = call.input(0).shape();
  const std::int64_t rank = std::ssize(shape);
  const auto position = [&](std::int64_t given) {
    return std::clamp<std::int64_t>(given < 0 ? given + rank : given, 0, rank);
  };
  const std::int64_t start = position(call.integer("start", 0));
  const std::int64_t end = std::max(start, position(call.integer("end", rank)));
  return {ops::sizes(call.graph(), {shape.begin() + start, shape.begin() + end})};
}

Values reshape(const Call& call) {
  const Value x = call.input(0);
  Shape shape = call.required_sizes("shape", 1);
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 0 && call.integer("allowzero", 0) == 0) shape[axis] = x.dim(checked_axis(axis, x.rank()));
  }
  if (const auto inferred = std::ranges::find(shape, Dim(-1)); inferred != shape.end()) {
    const Dim others = 0 - product(shape);
    if (provably_at_most(others, 0)) throw UserError("cannot work out the -1 in [{}]", join(shape, ","));
    *inferred = product(x.shape()) / others;
  }
  return {ops::reshape(x, shape)};
}

Values flatten(const Call& call) {
  const Value x = call.input(0);
  const std::int64_t given = call.integer("axis", 1);
  const int axis = given == x.rank() ? x.rank() : checked_axis(given, x.rank());
  return {ops::reshape(x, {product(x.shape(), 0, axis), product(x.shape(), axis)})};
}

Values squeeze(const Call& call) {
  const Value x = call.input(0);
  const std::optional<Extents> axes = call.axes(1, x.rank());
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!axes && !x.dim(axis).is_constant()) {
      throw UserError("without axes, the result's rank depends on the free size {}; pin it with --shape", x.dim(axis));
    }
    if (axes ? std::ranges::count(*axes, axis) == 0 : x.dim(axis) != 1) shape.push_back(x.dim(axis));
  }
  return {ops::reshape(x, shape)};
}

Values unsqueeze(const Call& call) {
  Shape shape = call.input(0).shape();
  const Extents axes = call.axes(1, shape.size() + call.required_sizes("axes", 1).size()).value_or(Extents());
  const std::set<std::int64_t> ascending(axes.begin(), axes.end());
  if (ascending.size() != axes.size()) throw UserError("the axes [{}] repeat", join(axes, ","));
  for (const std::int64_t axis : ascending) shape.insert(shape.begin() + axis, 1);
  return {ops::reshape(call.input(0), shape)};
}

Values transpose(const Call& call) {
  Order reversed = identity_order(call.input(0).rank());
  std::ranges::reverse(reversed);
  return {ops::transpose(call.input(0), call.integers("perm", reversed))};
}

Values concat(const Call& call) {
  return {ops::concat(call.inputs(), checked_axis(call.integer("axis"), call.input(0).rank()))};
}

Values split(const Call& call) {
  const Value x = call.input(0);
  const int axis = checked_axis(call.integer("axis", 0), x.rank());
  const Dim chunk = ceil_div(x.dim(axis), call.num_outputs());
  Shape even(call.num_outputs(), chunk);
  even.back() = x.dim(axis) - chunk * (call.num_outputs() - 1);
  const Shape lengths = call.sizes("split", 1).value_or(even);
  const std::string message = fmt::format("cannot split {} into [{}]", x.dim(axis), join(lengths, ","));
  call.graph().require_equal(dot(lengths, Shape(lengths.size(), 1)), x.dim(axis), message);
  Values parts;
  Dim start = 0;
  for (const Dim& length : lengths) {
    call.graph().require_at_most(0, length, message);
    parts.push_back(ops::slice(x, axis, start, length));
    start += length;
  }
  return parts;
}

/// Counts a negative position from the end, and clamps it to [low, high].
Dim slice_position(graph::Graph& graph, const Dim& given, const Dim& extent, const Dim& low, const Dim& high) {
  // Exporters write "to the end" as a huge number, which no size reaches.
  constexpr std::int64_t kEndless = std::numeric_limits<std::int32_t>::max();
  if (provably_at_most(std::max(kEndless, extent.is_constant() ? extent.constant() : 0), max(given, 0))) return high;
  if (given.is_constant() && given.constant() <= -kEndless && !extent.is_constant()) return low;
  const bool from_end = given.bounds().high < 0;
  if (!from_end) graph.require_at_most(0, given, fmt::format("a slice at {} must not be negative", given));
  return min(max(from_end ? max(given, -1 - extent) + extent : given, low), high);
}

Values slice(const Call& call) {
  Value x = call.input(0);
  const Shape starts = call.required_sizes("starts", 1);
  const Shape ends = call.required_sizes("ends", 2);
  const Extents axes = call.axes(3, x.rank()).value_or(identity_order(static_cast<int>(starts.size())));
  const Extents steps = call.numbers("steps", 4).value_or(Extents(starts.size(), 1));
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size()) {
    throw UserError("starts, ends, axes and steps must have one length");
  }
  for (std::size_t i = 0; i < starts.size(); ++i) {
    const int axis = checked_axis(axes[i], x.rank());
    const Dim extent = x.dim(axis);
    if (steps[i] == 0) throw UserError("a step cannot be 0");
    constexpr std::int64_t kLongestStep = std::int64_t{1} << 40;
    const std::int64_t step = std::clamp(steps[i], -kLongestStep, kLongestStep);
    const Dim high = step > 0 ? extent : extent - 1;
    const Dim start = slice_position(call.graph(), starts[i], extent, 0, high);
    const Dim end = slice_position(call.graph(), ends[i], extent, step > 0 ? 0 : -1, high);
    x = ops::slice(x, axis, start, max(ceil_div(step > 0 ? end - start : start - end, std::abs(step)), 0), step);
  }
  return {x};
}

Values gather(const Call& call) {
  const Value x = call.input(0);
  const int axis = checked_axis(call.integer("axis", 0), x.rank());
  Values rows;
  for (const Dim& index : call.required_sizes("indices", 1)) {
    const Dim position = index.bounds().high < 0 ? index + x.dim(axis) : index;
    const std::string message = fmt::format("index {} is out of range for an extent of {}", index, x.dim(axis));
    call.graph().require_at_most(0, position, message);
    call.graph().require_at_most(position + 1, x.dim(axis), message);
    rows.push_back(ops::slice(x, axis, position, 1));
  }
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + axis), call.input(1).shape().begin(), call.input(1).shape().end());
  return {ops::reshape(rows.empty() ? ops::slice(x, axis, 0, 0) : ops::concat(rows, axis), shape)};
}

Values pad(const Call& call) {
  const Value x = call.input(0);
  const std::string mode = call.text("mode", "constant");
  if (mode != "constant") throw UserError("the mode '{}' is not supported; only 'constant' is", mode);
  const Shape amounts = call.required_sizes("pads", 1);
  const Extents axes = call.axes(3, x.rank()).value_or(identity_order(x.rank()));
  if (amounts.size() != 2 * axes.size()) throw UserError("expected {} pads, got {}", 2 * axes.size(), amounts.size());
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = amounts[i];
    after[axes[i]] = amounts[axes.size() + i];
  }
  return {ops::pad(x, before, after,
                   call.has_input(2) ? as_scalar(call.input(2)) : ops::scalar_like(x, call.real("value", 0)))};
}

}  // namespace

void add_shape_importers(Importers& importers) {
  importers.insert({
      {"Concat", concat},
      {"Constant", constant},
      {"ConstantOfShape", constant_of_shape},
      {"Expand",
       [](const Call& call) { return Values{ops::broadcast(call.input(0), call.required_sizes("shape", 1))}; }},
      {"Flatten", flatten},
      {"Gather", gather},
      {"Pad", pad},
      {"Reshape", reshape},
      {"Shape", shape_of},
      {"Slice", slice},
      {"Split", split},
      {"Squeeze", squeeze},
      {"Transpose", transpose},
      {"Unsqueeze", unsqueeze},
  });
}

}  // namespace planish::frontend::onnx
