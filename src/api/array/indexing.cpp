#include <numeric>

#include "api/array/node.h"
#include "base/text.h"
#include "ir/graph/arithmetic.h"
#include "ir/graph/control.h"

namespace planish {

using namespace lazy;

namespace {

void check_position(std::int64_t position, std::int64_t extent) {
  if (position >= -extent && position < extent) return;
  throw IndexError(fmt::format("the index {} is out of range for an axis of size {}", position, extent));
}

/// As `checked_positions`, for a function that is being compiled: the check becomes part of each run.
array checked_in_each_run(const array& positions, std::int64_t extent) {
  const auto build = [extent](Values v) {
    const Value end = ops::size_as(v[0].graph(), extent);
    ops::check(ops::less(v[0], end) & ops::at_most(-end, v[0]),
               fmt::format("an index is out of range for an axis of size {}", extent));
    return ops::select(ops::less(v[0], 0), v[0] + end, v[0]);
  };
  return make(int64, positions.shape(), {positions}, {.build = build});
}

/// Checks that the positions lie within `extent`, and returns them as int64 with negative ones wrapped around.
array checked_positions(const array& given, std::int64_t extent) {
  if (!is_integer(given.dtype()))
    throw IndexError(fmt::format("indices must be integers or bool, not {}", name_of(given.dtype())));
  const array positions = astype(given.dtype() == uint64 ? minimum(given, INT64_MAX) : given, int64);
  if (positions.node()->is_traced) return checked_in_each_run(positions, extent);
  const NDArray elements = positions.ndarray();
  bool any_is_negative = false;
  for (const std::int64_t position : elements.values<std::int64_t>()) {
    check_position(position, extent);
    any_is_negative |= position < 0;
  }
  return any_is_negative ? where(positions < 0, positions + extent, positions) : positions;
}

/// The flat positions of the mask's true elements, in row-major order.
array true_positions(const array& mask) {
  const NDArray elements = astype(mask, uint8).ndarray();
  Extents positions;
  std::int64_t position = 0;
  for (const std::uint8_t chosen : elements.values<std::uint8_t>()) {
    if (chosen) positions.push_back(position);
    ++position;
  }
  return array(NDArray::view(positions, {std::ssize(positions)}));
}

array apply_slice(const array& x, int axis, const Slice& range) {
  if (range.step == 0) throw UserError("the step of a slice cannot be zero");
  const std::int64_t extent = x.shape(axis);
  const bool backwards = range.step < 0;
  const std::int64_t first = backwards ? extent - 1 : 0;
  const std::int64_t end = backwards ? -1 : extent;
  const auto bound = [&](std::optional<std::int64_t> given, std::int64_t otherwise) {
    return given ? std::clamp(*given < 0 ? *given + extent : *given, std::min(first, end), std::max(first, end))
                 : otherwise;
  };
  const std::int64_t start = bound(range.start, first);
  const std::int64_t distance = bound(range.stop, end) - start;
  if (backwards ? distance >= 0 : distance <= 0) return slice(x, axis, 0, 0);
  return slice(x, axis, start, (distance + (backwards ? 1 : -1)) / range.step + 1, range.step);
}

/// The subarrays at `positions` of the first axis.
array gather_rows(const array& x, const array& positions) {
  const Extents row(x.shape().begin() + 1, x.shape().end());
  if (x.shape(0) == 0 && positions.size() > 0) check_position(0, 0);
  const array rows = make(x.dtype(), {positions.size(), element_count(row)},
                          {reshape(x, {x.shape(0), element_count(row)}), flatten(positions)},
                          {.build = [](Values v) { return ops::gather(v[0], v[1]); }});
  Extents shape = positions.shape();
  shape.insert(shape.end(), row.begin(), row.end());
  return reshape(rows, shape);
}

int axes_taken(const Index& index) {
  const auto* given = std::get_if<array>(&index);
  if (given && given->dtype() == bool_) return given->ndim();
  return std::holds_alternative<NewAxis>(index) || std::holds_alternative<Ellipsis>(index) ? 0 : 1;
}

/// Applies indices from the left. Arrays leave their axes in place until `finish` gathers along all of them at once.
class Indexer {
 public:
  Indexer(array x, int ellipsis_axes, bool has_arrays)
      : x_(std::move(x)), ellipsis_axes_(ellipsis_axes), has_arrays_(has_arrays) {}

  void operator()(const Slice& range) {
    x_ = apply_slice(x_, axis_, range);
    pass_over(1);
  }

  void operator()(NewAxis /*unused*/) {
    x_ = expand_dims(x_, axis_);
    pass_over(1);
  }

  void operator()(Ellipsis /*unused*/) { pass_over(ellipsis_axes_); }

  void operator()(std::int64_t position) {
    check_position(position, x_.shape(axis_));
    if (position < 0) position += x_.shape(axis_);
    if (has_arrays_) {
      choose(asarray(position, int64));
    } else {
      x_ = squeeze(slice(x_, axis_, position, 1), axis_);
    }
  }

  void operator()(const array& index) {
    if (index.dtype() != bool_) {
      choose(checked_positions(index, x_.shape(axis_)));
      return;
    }
    const auto covered = std::span(x_.shape()).subspan(axis_, index.ndim());
    if (!std::ranges::equal(covered, index.shape())) {
      throw IndexError(
          fmt::format("the mask {} does not match the sizes [{}] that it covers", describe(index), join(covered, ",")));
    }
    x_ = index.ndim() == 0 ? expand_dims(x_, axis_) : flatten(x_, axis_, axis_ + index.ndim() - 1);
    choose(true_positions(index));
  }

  array finish() {
    if (!positions_) return x_;
    std::vector<int> order = chosen_axes_;
    for (int axis = 0; axis < x_.ndim(); ++axis) {
      if (std::ranges::count(chosen_axes_, axis) == 0) order.push_back(axis);
    }
    const array gathered =
        gather_rows(flatten(transpose(x_, order), 0, static_cast<int>(chosen_axes_.size()) - 1), *positions_);
    // As in NumPy, the axes of the index arrays come first in the result, unless those arrays were adjacent in the
    // index.
    order.resize(gathered.ndim());
    std::iota(order.begin(), order.end(), 0);
    const auto others = order.begin() + positions_->ndim();
    if (!is_scattered_) std::rotate(order.begin(), others, others + chosen_axes_[0]);
    return transpose(gathered, order);
  }

 private:
  void pass_over(int axes) {
    axis_ += axes;
    has_gap_ = positions_.has_value();
  }

  void choose(const array& positions) {
    positions_ = positions_ ? *positions_ * x_.shape(axis_) + positions : positions;
    is_scattered_ |= has_gap_;
    chosen_axes_.push_back(axis_++);
  }

  array x_;
  int ellipsis_axes_;
  bool has_arrays_;
  int axis_ = 0;
  std::vector<int> chosen_axes_;
  std::optional<array> positions_;  ///< Row-major over the chosen axes.
  bool has_gap_ = false;
  bool is_scattered_ = false;
};

}  // namespace

array get_item(const array& x, const std::vector<Index>& indices) {
  int taken = 0;
  int ellipses = 0;
  bool has_arrays = false;
  for (const Index& index : indices) {
    taken += axes_taken(index);
    ellipses += std::holds_alternative<Ellipsis>(index);
    has_arrays |= std::holds_alternative<array>(index);
  }
  if (taken > x.ndim()) throw IndexError(fmt::format("{} indices are too many for {}", taken, describe(x)));
  if (ellipses > 1) throw IndexError("there can be only one ellipsis among the indices");
  Indexer indexer(x, x.ndim() - taken, has_arrays);
  for (const Index& index : indices) std::visit(indexer, index);
  return indexer.finish();
}

array set_item(const array& x, const std::vector<Index>& indices, const Operand& value) {
  const array positions = get_item(iota(x.shape()), indices);
  array updates = asarray(value, x.dtype());
  while (updates.ndim() > positions.ndim() && updates.shape(0) == 1) updates = squeeze(updates, 0);
  const std::vector operands{flatten(x), flatten(positions), flatten(broadcast_to(updates, positions.shape()))};
  return reshape(
      make(x.dtype(), {x.size()}, operands, {.build = [](Values v) { return ops::scatter(v[0], v[1], v[2]); }}),
      x.shape());
}

array take(const array& x, const array& indices, std::optional<int> axis) {
  if (!axis) return take(flatten(x), indices, 0);
  if (indices.dtype() == bool_) throw IndexError("take needs integer indices; index with a mask directly");
  std::vector<Index> all(checked_axis(*axis, x.ndim()), Slice{});
  all.emplace_back(indices);
  return get_item(x, all);
}

array take_along_axis(const array& x, const array& indices, std::optional<int> axis) {
  if (!axis) return take_along_axis(flatten(x), indices, 0);
  if (indices.ndim() != x.ndim() || !is_integer(indices.dtype())) {
    throw IndexError(
        fmt::format("take_along_axis on {} needs integers of its rank, not {}", describe(x), describe(indices)));
  }
  std::vector<Index> all;
  for (int each = 0; each < x.ndim(); ++each) {
    Extents shape(x.ndim(), 1);
    shape[each] = x.shape(each);
    all.emplace_back(iota(shape));
  }
  all[checked_axis(*axis, x.ndim())] = indices;
  return get_item(x, all);
}

array diagonal(const array& x, std::int64_t offset, int axis1, int axis2) {
  const Extents pair = checked_axes({axis1, axis2}, x.ndim());
  const array matrices = moveaxis(moveaxis(x, axis1, -1), static_cast<int>(pair[1] - (pair[1] > pair[0])), -1);
  const std::int64_t columns = matrices.shape(-1);
  offset = std::clamp(offset, -matrices.shape(-2), columns);
  const std::int64_t row = std::max<std::int64_t>(-offset, 0);
  const std::int64_t count = std::min(matrices.shape(-2) - row, columns - row - offset);
  return slice(flatten(matrices, -2), x.ndim() - 2, count > 0 ? row * columns + row + offset : 0, count, columns + 1);
}

}  // namespace planish
