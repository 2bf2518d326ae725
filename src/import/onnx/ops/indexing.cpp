// Reading and writing at positions that a tensor holds.
#include "base/text.h"
#include "import/onnx/ops/families.h"
#include "ir/graph/known_sizes.h"
#include "ir/graph/update_cache.h"

namespace planish::importer::onnx {
namespace {

Items import_gather(const Call& call) {
  const Value x = call.input(0);
  const Value indices = call.input(1);
  const int axis = call.axis(x.rank(), 0);
  // A few known positions are slices, which cost nothing and keep shape arithmetic symbolic.
  constexpr std::int64_t kMostSlices = 8;
  const Dim count = product(indices.shape());
  const bool is_few = count == 1 || (provably_at_most(count, kMostSlices) && count != 0 && known_sizes(x));
  const std::optional<Shape> known = is_few ? known_sizes(indices) : std::nullopt;
  if (!known) return {gather(x, checked_positions(indices, x.dim(axis)), axis)};
  Values rows;
  for (const Dim& index : *known) {
    const Dim position = from_end(index, x.dim(axis));
    const std::string message = fmt::format("index {} is out of range for an extent of {}", index, x.dim(axis));
    call.graph().require_at_most(0, position, message);
    call.graph().require_at_most(position + 1, x.dim(axis), message);
    rows.push_back(slice(x, axis, position, 1));
  }
  return {reshape(concat(rows, axis), joined({axes_of(x, 0, axis), indices.shape(), axes_of(x, axis + 1)}))};
}

void require_within(Value indices, Value x, int except) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis == except) continue;
    x.graph().require_at_most(indices.dim(axis), x.dim(axis),
                              fmt::format("the indices {} reach beyond {}", indices.type().str(), x.type().str()));
  }
}

void require_shape(Value x, const Shape& shape, std::string_view what) {
  const std::string message =
      fmt::format("{} must have the shape [{}], not {}", what, join(shape, ","), x.type().str());
  if (x.rank() != std::ssize(shape)) throw UserError("{}", message);
  for (int axis = 0; axis < x.rank(); ++axis) x.graph().require_equal(x.dim(axis), shape[axis], message);
}

Items gather_elements(const Call& call) {
  Value x = call.input(0);
  const Value indices = call.input(1, x.rank());
  const int axis = call.axis(x.rank(), 0);
  require_within(indices, x, axis);
  for (int other = 0; other < x.rank(); ++other) {
    if (other != axis) x = slice(x, other, 0, indices.dim(other));
  }
  return {take(x, checked_positions(indices, x.dim(axis)), axis)};
}

/// The number of coordinates in each index tuple, checked against the axes that `x` has from `first` on.
int indexed_axes(Value indices, Value x, int first) {
  if (indices.rank() <= first) throw UserError("the indices {} have too few axes", indices.type().str());
  const std::int64_t count = fixed(indices.dim(-1), "the number of coordinates");
  if (first + count > x.rank()) throw UserError("{} coordinates are too many for {}", count, x.type().str());
  return static_cast<int>(count);
}

/// Row-major positions, from the coordinates in the last axis.
Value flat_positions(Value indices, const Shape& extents) {
  Value flat = filled(indices.graph(), ElementType::i64, axes_of(indices, 0, indices.rank() - 1), 0);
  const Value limits = sizes(indices.graph(), extents);
  const Value given = cast(indices, ElementType::i64);
  check(less(given, limits) & at_most(-limits, given),
        fmt::format("an index is out of range for [{}]", join(extents, ",")));
  const Value positions = from_end(given, limits);
  for (int axis = 0; axis < std::ssize(extents); ++axis)
    flat = flat * size_as(indices.graph(), extents[axis]) + pick(positions, indices.rank() - 1, axis);
  return flat;
}

Items gather_nd(const Call& call) {
  const Value x = call.input(0);
  const Value indices = call.input(1);
  const std::int64_t given = call.integer("batch_dims", 0);
  if (given < 0) throw Unsupported("the attribute 'batch_dims' is {}, but must not be negative", given);
  const int batch = checked_axis(given, x.rank());
  const int end = batch + indexed_axes(indices, x, batch);
  const Value flat = flat_positions(indices, axes_of(x, batch, end));
  const Value table =
      reshape(x, {product(x.shape(), 0, batch), product(x.shape(), batch, end), product(x.shape(), end)});
  const Value rows = take(table, reshape(flat, {product(flat.shape(), 0, batch), product(flat.shape(), batch), 1}), 1);
  return {reshape(rows, joined({flat.shape(), axes_of(x, end)}))};
}

Value scattered(const std::string& how, Value x, Value positions, Value updates) {
  if (how == "none") return scatter(x, positions, updates);
  const bool is_bool = x.dtype() == ElementType::boolean;
  if (how == "max" || (is_bool && how == "add")) return scatter(x, positions, updates, Reduction::max);
  if (how == "min" || is_bool) return mirrored(scatter(mirrored(x), positions, mirrored(updates), Reduction::max));
  const Value totals = scatter(x, positions, updates, how == "mul" ? Reduction::product : Reduction::sum);
  if (how != "mean") return totals;
  const auto ones = [](Value like) { return filled(like.graph(), ElementType::i64, like.shape(), 1); };
  const Value counts = scatter(ones(x), positions, ones(updates), Reduction::sum);
  const Value means = cast(totals, ElementType::f64) / cast(counts, ElementType::f64);
  return cast(is_float(x.dtype()) ? means : floor(means), x.dtype());
}

/// `positions` are row-major in the first `axes` axes of the data, and each takes an update for all the others.
Items scatter_flat(const Call& call, Value positions, int axes) {
  const std::string how = call.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  const Value x = call.input(0);
  const Shape row = axes == x.rank() ? Shape() : Shape{product(x.shape(), axes)};
  const Value rows = reshape(x, joined({{product(x.shape(), 0, axes)}, row}));
  const Value updates = reshape(call.input(2), joined({{product(positions.shape())}, row}));
  return {reshape(scattered(how, rows, flatten(positions), updates), x.shape())};
}

Items scatter_elements(const Call& call) {
  const Value x = call.input(0);
  const Value indices = call.input(1, x.rank());
  const int axis = call.axis(x.rank(), 0);
  require_within(indices, x, axis);
  require_shape(call.input(2), indices.shape(), "the updates");
  Value flat = size_as(call.graph(), 0);
  for (int each = 0; each < x.rank(); ++each) {
    flat = flat * size_as(call.graph(), x.dim(each)) +
           (each == axis ? checked_positions(indices, x.dim(axis))
                         : positions_along(call.graph(), indices.dim(each), each, x.rank()));
  }
  return scatter_flat(call, flat, x.rank());
}

Items scatter_nd(const Call& call) {
  const Value x = call.input(0);
  const int count = indexed_axes(call.input(1), x, 0);
  require_shape(call.input(2), joined({axes_of(call.input(1), 0, call.input(1).rank() - 1), axes_of(x, count)}),
                "the updates");
  return scatter_flat(call, flat_positions(call.input(1), axes_of(x, 0, count)), count);
}

Items tensor_scatter(const Call& call) {
  const Value cache = call.input(0);
  const Value update = call.input(1, cache.rank());
  const int axis = call.axis(cache.rank(), -2);
  const Value capacity = size_as(call.graph(), cache.dim(axis));
  const Value length = size_as(call.graph(), update.dim(axis));
  const Value start = flatten(call.has_input(2) ? call.input(2) : size_as(call.graph(), 0));
  const bool wraps = call.choice("mode", {"linear", "circular"}) == "circular";
  check(less(-1, start) & at_most(wraps ? length : start + length, capacity), "the update does not fit the cache");
  return {
      update_cache(cache, update, start, axis, cache.dim(axis), wraps ? CacheUpdate::circular : CacheUpdate::linear)};
}

Items one_hot(const Call& call) {
  const int axis = call.axis(call.input(0).rank() + 1, -1);
  const Value given = with_axis(cast(call.input(0), ElementType::i64), axis);
  const Dim depth = call.size("depth", 1);
  // Before opset 11 a negative index sets nothing, as in TensorFlow.
  const Value hot = call.opset() < 11 ? given : select(less(given, 0), given + size_as(call.graph(), depth), given);
  const Value values = reshape(call.input(2), {2});
  return {select(equal(hot, positions_along(call.graph(), depth, axis, given.rank())), pick(values, 0, 1),
                 pick(values, 0, 0))};
}

Items reverse_sequence(const Call& call) {
  const Value x = call.input(0);
  const int time = checked_axis(call.one_of("time_axis", {0, 1}), x.rank());
  const int batch = checked_axis(call.one_of("batch_axis", {1, 0}), x.rank());
  if (time == batch) throw Unsupported("time_axis and batch_axis must differ, but both are {}", time);
  require_shape(call.input(1), {x.dim(batch)}, "the lengths");
  const Value lengths = along(call.input(1), batch, x.rank());
  check_lengths(lengths, x.dim(time));
  const Value step = positions_along(call.graph(), x.dim(time), time, x.rank());
  return {take(x, select(less(step, lengths), lengths - step - 1, step), time)};
}

}  // namespace

Dim from_end(const Dim& position, const Dim& extent) {
  return position + extent * Condition::less(position, 0).as_number();
}

Value from_end(Value positions, Value extent) { return select(less(positions, 0), positions + extent, positions); }

Value as_indices(Value x) {
  if (!is_integer(x.dtype())) throw UserError("indices must be integers, not {}", x.type().str());
  return cast(x, ElementType::i64);
}

Value checked_positions(Value indices, const Dim& extent) {
  const Value given = as_indices(indices);
  const Value end = size_as(indices.graph(), extent);
  check(less(given, end) & at_most(-end, given), fmt::format("an index is out of range for an extent of {}", extent));
  return from_end(given, end);
}

Value checked_ids(Value indices, const Dim& extent) {
  const Value given = as_indices(indices);
  check(is_index_below(given, extent), fmt::format("an index is out of range for an extent of {}", extent));
  return given;
}

void check_lengths(Value lengths, const Dim& most) {
  const Value given = cast(lengths, ElementType::i64);
  check(less(-1, given) & at_most(given, size_as(lengths.graph(), most)),
        fmt::format("a length is out of range for an extent of {}", most));
}

Value positions_along(Graph& graph, const Dim& count, int axis, int rank) {
  return along(iota(graph, count), axis, rank);
}

Importers indexing_importers() {
  return {
      {"Gather", moving(import_gather)},         {"GatherElements", moving(gather_elements)},
      {"GatherND", moving(gather_nd)},           {"OneHot", one_hot},
      {"ReverseSequence", reverse_sequence},     {"Scatter", scatter_elements},
      {"ScatterElements", scatter_elements},     {"ScatterND", scatter_nd},
      {"TensorScatter", moving(tensor_scatter)},
  };
}

}  // namespace planish::importer::onnx
