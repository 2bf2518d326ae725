#include "api/array/selection.h"

#include "base/text.h"
#include "ir/graph/arithmetic.h"
#include "ir/graph/control.h"

namespace planish::lazy {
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

/// Throws for a position beyond `extent`, and returns whether any is negative.
template <class Position>
bool check_positions(std::span<const Position> positions, std::int64_t extent) {
  // The sign bits of these two say what is wanted, and unlike a minimum they vectorise on every CPU.
  using Bits = std::make_unsigned_t<Position>;
  const auto last = static_cast<Bits>(std::min<std::int64_t>(extent - 1, std::numeric_limits<Position>::max()));
  Bits negative = 0;
  Bits beyond = 0;
  for (const Position position : positions) {
    negative |= static_cast<Bits>(position);
    beyond |= last - static_cast<Bits>(position);
  }
  if (static_cast<Position>(negative | beyond) >= 0) return false;
  for (const Position position : positions) check_position(position, extent);
  return true;
}

/// Checks that the positions lie within `extent`, and returns them as int32, uint32 or int64, with negative ones
/// wrapped around.
array checked_positions(const array& given, std::int64_t extent) {
  if (!is_integer(given.dtype()))
    throw IndexError(fmt::format("indices must be integers or bool, not {}", name_of(given.dtype())));
  const auto widened = [&] { return astype(given.dtype() == uint64 ? minimum(given, INT64_MAX) : given, int64); };
  if (given.node()->is_traced) return checked_in_each_run(widened(), extent);
  if (given.dtype() == uint32) {
    const NDArray elements = given.ndarray();
    const std::span positions(static_cast<const std::uint32_t*>(elements.data), elements.size());
    if (positions.empty() || std::ranges::max(positions) < extent) return given;
  }
  array positions = given.dtype() == int32 ? given : widened();
  const NDArray elements = positions.ndarray();
  const bool any_is_negative = positions.dtype() == int32
                                   ? check_positions<std::int32_t>(elements.values<std::int32_t>(), extent)
                                   : check_positions<std::int64_t>(elements.values<std::int64_t>(), extent);
  if (!any_is_negative) return positions;
  positions = astype(positions, int64);
  return where(positions < 0, positions + extent, positions);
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

int axes_taken(const Index& index) {
  const auto* given = std::get_if<array>(&index);
  if (given && given->dtype() == bool_) return given->ndim();
  return std::holds_alternative<NewAxis>(index) || std::holds_alternative<Ellipsis>(index) ? 0 : 1;
}

/// Applies indices from the left. Arrays leave their axes in place and are combined into one array of positions.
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
    if (index.ndim() == 0) x_ = expand_dims(x_, axis_);
    choose(true_positions(index), std::max(index.ndim(), 1));
  }

  void finish(Selection& selection) const {
    selection.view = x_;
    selection.positions = positions_;
    if (!positions_) return;
    // As in NumPy, the axes of the index arrays come first in the result, unless those arrays were adjacent in the
    // index.
    selection.first_axis = is_scattered_ ? 0 : chosen_axes_[0];
    selection.end_axis = selection.first_axis + static_cast<int>(chosen_axes_.size());
    if (!is_scattered_) return;
    std::vector<int> order = chosen_axes_;
    for (int axis = 0; axis < x_.ndim(); ++axis) {
      if (std::ranges::count(chosen_axes_, axis) == 0) order.push_back(axis);
    }
    selection.view = transpose(x_, order);
  }

 private:
  void pass_over(int axes) {
    axis_ += axes;
    has_gap_ = positions_.has_value();
  }

  /// `positions` count through the next `axes` axes.
  void choose(const array& positions, int axes = 1) {
    const std::int64_t extent = element_count({x_.shape().begin() + axis_, x_.shape().begin() + axis_ + axes});
    positions_ = positions_ ? astype(*positions_, int64) * extent + astype(positions, int64) : positions;
    is_scattered_ |= has_gap_;
    for (int i = 0; i < axes; ++i) chosen_axes_.push_back(axis_++);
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

Selection::Selection(const array& x, const std::vector<Index>& indices) : view(x) {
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
  indexer.finish(*this);
}

Extents Selection::shape() const {
  Extents sizes = view.shape();
  if (!positions) return sizes;
  sizes.insert(sizes.erase(sizes.begin() + first_axis, sizes.begin() + end_axis), positions->shape().begin(),
               positions->shape().end());
  return sizes;
}

Extents Selection::blocks() const {
  const auto sizes = view.shape().begin();
  return {element_count({sizes, sizes + first_axis}), element_count({sizes + first_axis, sizes + end_axis}),
          element_count({sizes + end_axis, view.shape().end()})};
}

array true_positions(const array& mask) {
  const NDArray elements = mask.ndarray();
  const std::span flags(static_cast<const std::uint8_t*>(elements.data), elements.size());
  const std::int64_t count = std::ssize(flags) - std::ranges::count(flags, 0);
  const auto collect = [&]<class Position>(Position next) {
    const Memory memory = allocate(count * sizeof(Position));
    auto* const positions = reinterpret_cast<Position*>(memory.get());
    // Each position is written, and kept only if it is chosen, since a branch would be mispredicted.
    for (std::int64_t found = 0; found < count; found += flags[next++] != 0) positions[found] = next;
    return from_memory(dtype_of<Position>(), {count}, memory);
  };
  return flags.size() <= INT32_MAX ? collect(std::int32_t{}) : collect(std::int64_t{});
}

}  // namespace planish::lazy
