#include "planish/padding.h"

#include "api/array/node.h"
#include "base/text.h"

namespace planish {

using namespace lazy;

namespace {

/// The element that stands at `position`, which may lie outside an axis of `extent` elements.
std::int64_t source_of(std::int64_t position, std::int64_t extent, PadMode mode) {
  if (mode == PadMode::edge || extent == 1) return std::clamp<std::int64_t>(position, 0, extent - 1);
  const std::int64_t period = mode == PadMode::wrap ? extent : 2 * extent - (mode == PadMode::reflect ? 2 : 0);
  const std::int64_t phase = (position % period + period) % period;
  return phase < extent ? phase : period - phase - (mode == PadMode::symmetric ? 1 : 0);
}

array take_positions(const array& x, const Extents& positions, int axis) {
  return take(x, array(NDArray::view(positions, {std::ssize(positions)})), axis);
}

/// The `count` elements of padding along `axis` from the position `start` on.
array margin(const array& x, int axis, std::int64_t start, std::int64_t count, PadMode mode) {
  Extents positions(count);
  for (std::int64_t i = 0; i < count; ++i) positions[i] = source_of(start + i, x.shape(axis), mode);
  return take_positions(x, positions, axis);
}

}  // namespace

array pad(const array& x, const std::vector<std::pair<std::int64_t, std::int64_t>>& widths, PadMode mode) {
  // Padding with a constant checks the widths, and costs nothing until it is evaluated.
  const Extents shape = pad(x, widths, false).shape();
  array result = x;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (shape[axis] == x.shape(axis)) continue;
    if (x.shape(axis) == 0)
      throw UserError("axis {} of {} has no elements to pad with; pad it with a constant", axis, describe(x));
    const auto [before, after] = widths[widths.size() == 1 ? 0 : axis];
    result = concatenate(
        {margin(result, axis, -before, before, mode), result, margin(result, axis, x.shape(axis), after, mode)}, axis);
  }
  return result;
}

array repeat(const array& x, const array& repeats, std::optional<int> axis) {
  if (!axis) return repeat(flatten(x), repeats, 0);
  const std::int64_t extent = x.shape(*axis);
  if ((repeats.dtype() >= float16 && repeats.size() > 0) || repeats.ndim() > 1 ||
      (repeats.size() != 1 && repeats.size() != extent)) {
    throw UserError("repeating axis {} of {} takes one integer or {}, not {}", *axis, describe(x), extent,
                    describe(repeats));
  }
  const NDArray counts = astype(repeats, int64).ndarray();
  std::int64_t total = 0;
  for (const std::int64_t count : counts.values<std::int64_t>()) {
    if (count < 0 || __builtin_add_overflow(total, count, &total))
      throw UserError("cannot repeat an element {} times; counts are from 0 up, and total less than 2^63", count);
  }
  if (repeats.size() == 1) return repeat(x, total, axis);
  const array positions = from_memory(int64, {total}, allocate(byte_size(ElementType::i64, {total})));
  auto* next = reinterpret_cast<std::int64_t*>(positions.node()->data.get());
  std::int64_t position = 0;
  for (const std::int64_t count : counts.values<std::int64_t>()) next = std::fill_n(next, count, position++);
  return take(x, positions, axis);
}

array roll(const array& x, const Extents& shifts, const Axes& axes) {
  if (!axes.listed) return reshape(roll(flatten(x), shifts, Axes(0)), x.shape());
  const std::vector<int>& listed = *axes.listed;
  if (shifts.size() != listed.size() && shifts.size() != 1 && listed.size() != 1)
    throw UserError("roll got {} shifts for {} axes; give one for each, or one for all", shifts.size(), listed.size());
  array result = x;
  for (std::size_t i = 0; i < (shifts.size() == 1 ? listed.size() : shifts.size()); ++i)
    result = roll(result, shifts[i % shifts.size()], listed[i % listed.size()]);
  return result;
}

array tri(std::int64_t n, std::optional<std::int64_t> m, std::int64_t k, Dtype dtype) {
  return tril(ones({n, m.value_or(n)}, dtype), k);
}

array diag(const array& x, std::int64_t k) {
  if (x.ndim() == 2) return diagonal(x, k);
  if (x.ndim() != 1) throw UserError("diag needs a vector or a matrix, not {}; use diagonal", describe(x));
  const array row = pad(x, {{std::max<std::int64_t>(k, 0), -std::clamp<std::int64_t>(k, -INT64_MAX, 0)}}, false);
  return where(eye(row.size(), row.size(), k, bool_), row, false);
}

std::vector<array> meshgrid(const std::vector<array>& vectors, bool sparse, GridIndexing indexing) {
  const bool swaps = indexing == GridIndexing::xy && vectors.size() > 1;
  std::vector<array> grids;
  for (std::size_t i = 0; i < vectors.size(); ++i) {
    Extents shape(vectors.size(), 1);
    shape[swaps && i < 2 ? 1 - i : i] = vectors[i].size();
    grids.push_back(reshape(vectors[i], shape));
  }
  return sparse ? grids : broadcast_arrays(grids);
}

std::vector<array> broadcast_arrays(const std::vector<array>& arrays) {
  Extents shape;
  for (const array& x : arrays) shape = broadcast_shapes(shape, x.shape());
  std::vector<array> results = arrays;
  for (array& x : results) x = broadcast_to(x, shape);
  return results;
}

array unflatten(const array& x, int axis, const Extents& shape) {
  const int place = checked_axis(axis, x.ndim());
  // The axis alone decides the size that -1 stands for, also where the array is empty.
  Extents parts = shape;
  if (const auto free = std::ranges::find(parts, -1); free != parts.end()) {
    *free = 1;
    *free = std::ranges::min(parts) > 0 ? x.shape(place) / element_count(parts) : -1;
  }
  if (std::ranges::any_of(parts, [](std::int64_t size) { return size < 0; }) || element_count(parts) != x.shape(place))
    throw UserError("cannot split axis {} of {} into [{}]", axis, describe(x), join(shape, ","));
  Extents whole = x.shape();
  whole.insert(whole.erase(whole.begin() + place), parts.begin(), parts.end());
  return reshape(x, whole);
}

array atleast_1d(const array& x) { return x.ndim() >= 1 ? x : expand_dims(x, 0); }
array atleast_2d(const array& x) { return x.ndim() >= 2 ? x : expand_dims(atleast_1d(x), 0); }
array atleast_3d(const array& x) { return x.ndim() >= 3 ? x : expand_dims(atleast_2d(x), 2); }

}  // namespace planish
