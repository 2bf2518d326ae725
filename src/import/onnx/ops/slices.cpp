// Parts of tensors, and borders around them.
#include "base/order.h"
#include "base/text.h"
#include "import/onnx/ops/families.h"
#include "ir/graph/known_sizes.h"
#include "ir/graph/short_sizes.h"

namespace planish::importer::onnx {
namespace {

Items split(const Call& call) {
  const Value x = call.input(0);
  const int axis = call.axis(x.rank(), 0);
  const std::int64_t count = call.num_outputs();
  if (call.count("num_outputs", count) != count)
    throw Unsupported("the attribute 'num_outputs' is {}, but the node has {} outputs", call.count("num_outputs"),
                      count);
  Shape lengths = call.sizes("split", 1, false, count).value_or(Shape());
  if (lengths.empty()) {
    // Only from opset 18 on may the last part be shorter.
    const Dim chunk = ceil_div(x.dim(axis), count);
    lengths.assign(count, chunk);
    if (call.opset() >= 18) lengths.back() = x.dim(axis) - chunk * (count - 1);
  }
  if (std::ssize(lengths) != count) throw UserError("'split' has {} entries for {} outputs", lengths.size(), count);
  const Values parts = cut(x, axis, lengths);
  return {parts.begin(), parts.end()};
}

/// Counts a negative position from the end, and clamps it to [low, high].
Dim slice_position(const Dim& given, const Dim& extent, const Dim& low, const Dim& high) {
  // Exporters write "to the end" as a huge number, which no size reaches.
  constexpr std::int64_t kEndless = std::numeric_limits<std::int32_t>::max();
  const std::int64_t beyond = std::max(kEndless, extent.is_constant() ? extent.constant() + 1 : 0);
  if (given.bounds().low >= beyond) return high;
  if (given.bounds().high <= -beyond) return high.is_constant() ? min(low, high) : low;
  return min(max(from_end(given, extent), low), high);
}

/// Splits a one-element list of the form `base + constant` into those two parts.
std::pair<Value, std::int64_t> base_and_offset(Value x) {
  constexpr std::int64_t kLargestOffset = 1 << 20;
  std::int64_t offset = 0;
  while (x.is(kAdd) || x.is(kReshape)) {
    const std::optional<Shape> added = x.is(kAdd) ? known_sizes(x.node().inputs[1]) : Shape{0};
    if (!added || added->size() != 1 || !provably_at_most(0, added->front()) || !added->front().is_constant() ||
        added->front().constant() > kLargestOffset)
      break;
    offset += added->front().constant();
    x = x.node().inputs[0];
  }
  return {x, offset};
}

/// The n of x[i:i+n], where only the run knows i.
std::optional<std::int64_t> slice_width(const Call& call, const Dim& start) {
  if (!call.graph().is_data_dependent(start) || product(call.input(1).shape()) != 1) return std::nullopt;
  const auto [first, from] = base_and_offset(call.input(1));
  const auto [second, to] = base_and_offset(call.input(2));
  return first == second && from <= to ? std::optional(to - from) : std::nullopt;
}

/// 1 if a backward slice ends at the largest i32 or i64, and otherwise 0. Exporters and ONNX Runtime take that end to
/// mean "to the beginning".
Dim runs_to_beginning(const Call& call, const Shape& ends, std::size_t i) {
  if (ends[i].is_constant()) return ends[i] == INT32_MAX || ends[i] == INT64_MAX ? 1 : 0;
  const Value end = pick(call.list("ends", 2, std::ssize(ends)), 0, static_cast<std::int64_t>(i));
  if (known_sizes(end)) return 0;
  return measure(equal(end, size_as(call.graph(), INT32_MAX)) | equal(end, size_as(call.graph(), INT64_MAX)), {0, 1});
}

Items import_slice(const Call& call) {
  Value x = call.input(0);
  std::optional<std::int64_t> length;
  for (std::size_t list = 1; list < 5; ++list) {
    const Value given = call.has_input(list) ? call.items()[list].tensor : Value();
    const Dim count = given ? product(given.shape()) : 0;
    if (count.is_constant() && count != 0) length = count.constant();
  }
  const Shape starts = call.required_sizes("starts", 1, true, length);
  const Shape ends = call.required_sizes("ends", 2, true, std::ssize(starts));
  const Extents axes =
      distinct_axes(call.numbers("axes", 3).value_or(identity_order(static_cast<int>(starts.size()))), x.rank());
  const Extents steps = call.numbers("steps", 4).value_or(Extents(starts.size(), 1));
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size())
    throw UserError("starts, ends, axes and steps must have one length");
  for (std::size_t i = 0; i < starts.size(); ++i) {
    const int axis = static_cast<int>(axes[i]);
    const Dim extent = x.dim(axis);
    if (steps[i] == 0) throw UserError("a step cannot be 0");
    const std::int64_t step = std::clamp(steps[i], -kLargestSize, kLargestSize);
    const Dim high = step > 0 ? extent : extent - 1;
    const Dim start = slice_position(starts[i], extent, 0, high);
    Dim end = slice_position(ends[i], extent, step > 0 ? 0 : -1, high);
    if (step < 0) end = end - runs_to_beginning(call, ends, i) * (end + 1);
    Dim span = step > 0 ? end - start : start - end;
    // For x[-n:], the span is min(extent, n), a form from which the bound n can be read.
    if (step > 0 && starts[i].bounds().high < 0 && end == extent) span = min(extent, 0 - starts[i]);
    if (const auto width = slice_width(call, starts[i]); width && step > 0) span = min(span, *width);
    x = slice(x, axis, start, graph::shortened(max(ceil_div(graph::shortened(span), std::abs(step)), 0)), step);
  }
  return {x};
}

Value pad_from_inside(Value x, int axis, Dim before, Dim after, const std::string& mode) {
  if (before == 0 && after == 0) return x;
  // Negative amounts crop first.
  const Dim kept = x.dim(axis) + min(before, 0) + min(after, 0);
  x.graph().require_at_most(0, kept, "the pads remove more than there is");
  x = slice(x, axis, max(0 - before, 0), kept);
  before = max(before, 0);
  after = max(after, 0);
  // Only the borders are gathered, so that the inside is a plain copy, or is computed in its place.
  const auto border = [&](const Dim& first, const Dim& count) {
    Value positions = iota(x.graph(), count) + size_as(x.graph(), first);
    if (mode == "reflect") positions = reflected(positions, kept, false);
    if (mode == "symmetric") positions = reflected(positions, kept, true);
    if (mode == "wrap") positions = modulo(positions, size_as(x.graph(), kept));
    return gather(x, positions, axis);
  };
  Values parts{x};
  if (before != 0) parts.insert(parts.begin(), border(0 - before, before));
  if (after != 0) parts.push_back(border(kept, after));
  return concat(parts, axis);
}

Items import_pad(const Call& call) {
  Value x = call.input(0);
  const std::string mode = call.choice("mode", {"constant", "reflect", "edge", "wrap", "symmetric"});
  const Extents axes = distinct_axes(call.numbers("axes", 3).value_or(axes_from(0, x)), x.rank());
  const Shape amounts = call.required_sizes("pads", 1, true, 2 * std::ssize(axes));
  if (amounts.size() != 2 * axes.size()) throw UserError("expected {} pads, got {}", 2 * axes.size(), amounts.size());
  for (const Dim& amount : amounts) {
    if (amount.is_constant() && (amount.constant() < -kLargestSize || amount.constant() > kLargestSize))
      throw UserError("a pad of {} is over the limit of 2^40", amount);
  }
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = graph::shortened(amounts[i]);
    after[axes[i]] = graph::shortened(amounts[axes.size() + i]);
  }
  if (mode == "constant") {
    const bool has_fill = call.has_input(2) && product(call.input(2).shape()) != 0;
    return {pad(x, before, after, has_fill ? as_scalar(call.input(2)) : scalar_like(x, call.real("value", 0)))};
  }
  for (int axis = 0; axis < x.rank(); ++axis) x = pad_from_inside(x, axis, before[axis], after[axis], mode);
  return {x};
}

Items center_crop_pad(const Call& call) {
  Value x = call.input(0);
  const Shape wanted = call.required_sizes("shape", 1);
  const Extents axes = distinct_axes(call.numbers("axes", 2).value_or(axes_from(0, x)), x.rank());
  if (wanted.size() != axes.size()) throw UserError("expected {} sizes, got {}", axes.size(), wanted.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const int axis = static_cast<int>(axes[i]);
    const Dim excess = x.dim(axis) - wanted[i];
    x = window_of(x, axis, max(excess, 0) / 2 - max(0 - excess, 0) / 2, wanted[i]);
  }
  return {x};
}

Items trilu(const Call& call) {
  const Value x = call.input(0);
  if (x.rank() < 2) throw UserError("expected matrices, not {}", x.type().str());
  const Value diagonal = iota(call.graph(), x.dim(-1)) - positions_along(call.graph(), x.dim(-2), 0, 2);
  const Value first = call.has_input(1) ? cast(as_scalar(call.input(1)), ElementType::i64) : size_as(call.graph(), 0);
  return {select(call.flag("upper", true) ? less(diagonal, first) : less(first, diagonal), 0, x)};
}

}  // namespace

Value reflected(Value positions, const Dim& extent, bool repeats_ends) {
  const Value period = size_as(positions.graph(), max(repeats_ends ? extent * 2 : extent * 2 - 2, 1));
  const Value within = modulo(positions, period);
  return minimum(within, period - within - (repeats_ends ? 1 : 0));
}

Value window_of(Value x, int axis, const Dim& start, const Dim& count, double fill) {
  if (provably_at_most(0, start) && provably_at_most(start + count, x.dim(axis))) return slice(x, axis, start, count);
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  before[axis] = 0 - start;
  after[axis] = start + count - x.dim(axis);
  return pad(x, before, after, scalar_like(x, fill));
}

Values cut(Value x, int axis, const Shape& lengths) {
  const std::string message = fmt::format("cannot split {} into [{}]", x.dim(axis), join(lengths, ","));
  x.graph().require_equal(dot(lengths, Shape(lengths.size(), 1)), x.dim(axis), message);
  Values parts;
  Dim start = 0;
  for (const Dim& length : lengths) {
    x.graph().require_at_most(0, length, message);
    parts.push_back(slice(x, axis, start, length));
    start += length;
  }
  return parts;
}

Importers slices_importers() {
  return {
      {"CenterCropPad", center_crop_pad},
      {"Pad", moving(import_pad)},
      {"Slice", moving(import_slice)},
      {"Split", moving(split)},
      {"Trilu", trilu},
  };
}

}  // namespace planish::importer::onnx
