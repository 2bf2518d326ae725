// Reading and assigning by indices.
#include "api/array/moves.h"
#include "api/array/selection.h"

namespace planish {

using namespace lazy;

namespace {

/// `value` as it is assigned to a selection of `shape`.
array updates_for(const Operand& value, Dtype dtype, const Extents& shape) {
  array updates = asarray(value, dtype);
  while (updates.ndim() > std::ssize(shape) && updates.shape(0) == 1) updates = squeeze(updates, 0);
  return broadcast_to(updates, shape);
}

/// Assigns one number where a mask of the leading axes is true. That needs no positions, so the mask stays lazy.
std::optional<array> filled_by_mask(const array& x, const std::vector<Index>& indices, const Operand& value) {
  const auto* mask = indices.size() == 1 ? std::get_if<array>(indices.data()) : nullptr;
  const auto* given = std::get_if<array>(&value.value);
  if (!mask || mask->dtype() != bool_ || (given && given->size() != 1) || mask->ndim() > x.ndim() ||
      !std::ranges::equal(mask->shape(), std::span(x.shape()).first(mask->ndim())))
    return std::nullopt;
  Extents shape = mask->shape();
  shape.resize(x.ndim(), 1);
  return where(reshape(*mask, shape), reshape(asarray(value, x.dtype()), {}), x);
}

std::vector<Index> along_axis(std::string_view operation, const array& x, const array& indices, int axis) {
  if (indices.ndim() != x.ndim() || !is_integer(indices.dtype()))
    throw IndexError(
        fmt::format("{} on {} needs integers of its rank, not {}", operation, describe(x), describe(indices)));
  std::vector<Index> all;
  for (int each = 0; each < x.ndim(); ++each) {
    Extents shape(x.ndim(), 1);
    shape[each] = x.shape(each);
    all.emplace_back(iota(shape));
  }
  all[checked_axis(axis, x.ndim())] = indices;
  return all;
}

/// `x` combined with each of `updates` at its flat position.
array combined(graph::Reduction kind, const array& x, const array& positions, const array& updates) {
  if (x.dtype() == complex64) {
    if (kind != graph::Reduction::sum) throw UserError("{} can only be added to at positions", describe(x));
    return make_complex(combined(kind, real(x), positions, real(updates)),
                        combined(kind, imag(x), positions, imag(updates)));
  }
  if (x.dtype() == bool_ || is_half(x.dtype())) {
    return astype(combined(kind, astype(x, float32), positions, astype(updates, float32)), x.dtype());
  }
  const Dim count = Dim::symbol("count");
  return compiled("scatter " + name_of(kind), x.dtype(), x.shape(), {x, positions, updates},
                  {{Dim::symbol("size")}, {count}, {count}},
                  [kind](Values v) { return ops::scatter(v[0], v[1], v[2], kind); });
}

array updated(Update update, const array& x, const array& positions, const array& updates) {
  using graph::Reduction;
  switch (update) {
    case Update::add: return combined(Reduction::sum, x, positions, updates);
    case Update::subtract: return combined(Reduction::sum, x, positions, -updates);
    case Update::multiply: return combined(Reduction::product, x, positions, updates);
    case Update::maximum: return combined(Reduction::max, x, positions, updates);
    case Update::minimum: return mirrored(combined(Reduction::max, mirrored(x), positions, mirrored(updates)));
    case Update::divide: break;
  }
  const array wide = astype(x, float64);
  return astype(wide / combined(Reduction::product, ones_like(wide), positions, astype(updates, float64)), x.dtype());
}

/// Where each selected element is in the flattened `x`, in row-major order of the selection.
array flat_positions_of(const Selection& selection, const array& x) {
  const Layout layout = layout_within(selection.view, x);
  const Extents& sizes = selection.view.shape();
  const int rank = static_cast<int>(sizes.size());
  const auto along = [&](const array& steps, int axis) {
    Extents shape(rank - axis, 1);
    shape[0] = steps.size();
    return reshape(steps, shape);
  };
  array flat = asarray(layout.offset, int64);
  std::optional<array> rest = selection.positions ? std::optional(astype(*selection.positions, int64)) : std::nullopt;
  for (int axis = rank - 1; axis >= 0; --axis) {
    if (!rest || axis < selection.first_axis || axis >= selection.end_axis) {
      flat = flat + along(iota({sizes[axis]}), axis) * layout.strides[axis];
    } else if (axis == selection.first_axis) {
      flat = flat + along(*rest, selection.end_axis - 1) * layout.strides[axis];
    } else {
      flat = flat + along(*rest % sizes[axis], selection.end_axis - 1) * layout.strides[axis];
      rest = floor_divide(*rest, sizes[axis]);
    }
  }
  return flat;
}

}  // namespace

array get_item(const array& x, const std::vector<Index>& indices) {
  const Selection selection(x, indices);
  if (!selection.positions) return selection.view;
  return reshape(gathered(reshape(selection.view, selection.blocks()), flatten(*selection.positions)),
                 selection.shape());
}

array set_item(const array& x, const std::vector<Index>& indices, const Operand& value) {
  if (const std::optional<array> filled = filled_by_mask(x, indices, value)) return *filled;
  const Selection selection(x, indices);
  array updates = updates_for(value, x.dtype(), selection.shape());
  if (updates.size() == 0) return x;
  const Layout layout = layout_within(selection.view, x);
  if (selection.positions) {
    const Extents blocks = selection.blocks();
    const array positions = flatten(*selection.positions);
    updates = reshape(updates, {blocks[0], positions.size(), blocks[2]});
    if (selection.view.size() == x.size() && is_row_major(selection.view.shape(), layout.strides))
      return scattered(x, blocks[1], positions, updates);
    updates = scattered(selection.view, blocks[1], positions, updates);
  }
  return overwritten(x, {updates, layout});
}

array update_at(const array& x, const std::vector<Index>& indices, Update update, const Operand& value) {
  if (update == Update::divide && !is_float(x.dtype()))
    throw UserError("`at` divides only real floats, not {}; cast it first", describe(x));
  const Selection selection(x, indices);
  array updates = flatten(updates_for(value, x.dtype(), selection.shape()));
  if (updates.size() == 0) return x;
  array positions = flatten(flat_positions_of(selection, x));
  if (16 * positions.size() > x.size() || x.node()->is_traced || positions.node()->is_traced)
    return reshape(updated(update, flatten(x), positions, updates), x.shape());
  // A few updates are applied to a copy of just their elements, which is then assigned in place. Sorting brings the
  // updates of one position together, and the first of them stands for all.
  const array order = argsort(positions);
  positions = take(positions, order);
  const array firsts = cummax(where(positions == roll(positions, 1), 0, iota(positions.shape())));
  const array results = updated(update, take(x, positions), firsts, take(updates, order));
  return scattered(x, x.size(), positions, reshape(take(results, firsts), {1, -1, 1}));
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
  return get_item(x, along_axis("take_along_axis", x, indices, *axis));
}

array put_along_axis(const array& x, const array& indices, const Operand& values, std::optional<int> axis) {
  if (!axis) return reshape(put_along_axis(flatten(x), indices, values, 0), x.shape());
  return set_item(x, along_axis("put_along_axis", x, indices, *axis), values);
}

std::vector<array> nonzero(const array& x) {
  if (x.ndim() == 0) throw UserError("nonzero needs an array with an axis; reshape {} to one element", describe(x));
  const array positions = true_positions(astype(x, bool_));
  if (x.ndim() == 1) return {positions};
  const Extents strides = row_major_strides(x.shape());
  std::vector<array> indices;
  indices.reserve(x.ndim());
  for (int axis = 0; axis < x.ndim(); ++axis) indices.push_back(floor_divide(positions, strides[axis]) % x.shape(axis));
  return indices;
}

array diagonal(const array& x, std::int64_t offset, int axis1, int axis2) {
  const Extents pair = checked_axes({axis1, axis2}, x.ndim());
  const array matrices = moveaxis(moveaxis(x, axis1, -1), static_cast<int>(pair[1] - (pair[1] > pair[0])), -1);
  const std::int64_t columns = matrices.shape(-1);
  offset = std::clamp(offset, -matrices.shape(-2), columns);
  const std::int64_t row = std::max<std::int64_t>(-offset, 0);
  const std::int64_t count = std::min(matrices.shape(-2) - row, columns - row - offset);
  const int axis = x.ndim() - 2;
  const std::int64_t start = count > 0 ? row * columns + row + offset : 0;
  Extents shape(matrices.shape().begin(), matrices.shape().end() - 1);
  shape.back() = count;
  const auto build = [=](Values v) {
    Shape flat = symbolic(shape);
    flat.back() = v[0].dim(-2) * columns;
    return ops::slice(ops::reshape(v[0], flat), axis, start, count, columns + 1);
  };
  return make_view(matrices, shape, build, [=](Layout layout) {
    layout.offset += row * layout.strides[axis] + (row + offset) * layout.strides.back();
    layout.strides[axis] += layout.strides.back();
    layout.strides.pop_back();
    return layout;
  });
}

}  // namespace planish
