// Operations that move elements and change none.
#include "api/array/moves.h"
#include "base/order.h"
#include "base/text.h"

namespace planish {

using namespace lazy;

namespace {

/// The bytes of the node's input, shared unless they are misaligned for the node's type.
Memory same_bytes(const LazyNode& node) {
  const Memory& whole = node.inputs[0]->data;
  if (reinterpret_cast<std::uintptr_t>(whole.get()) % size_of(node.dtype) == 0) return whole;
  return adopt(Buffer::copy_of({whole.get(), byte_size(internal(node.dtype), node.shape)}));
}

array permute(const array& x, const Order& order) {
  if (std::ranges::is_sorted(order)) return x;
  return make_view(
      x, permuted(x.shape(), order), [order](Values v) { return ops::transpose(v[0], order); },
      [order](const Layout& whole) { return Layout{whole.offset, permuted(whole.strides, order)}; });
}

}  // namespace

array lazy::slice(const array& x, int axis, std::int64_t start, std::int64_t count, std::int64_t step) {
  if (count <= 1) step = 1;
  if (count == x.shape(axis) && step == 1) return x;
  Extents shape = x.shape();
  shape[axis] = count;
  const auto relayout = [=](Layout layout) {
    layout.offset += start * layout.strides[axis];
    layout.strides[axis] *= step;
    return layout;
  };
  return make_view(x, shape, [=](Values v) { return ops::slice(v[0], axis, start, count, step); }, relayout);
}

array lazy::around_axis(const array& x, int axis) {
  const auto sizes = x.shape().begin();
  return reshape(
      x, {element_count({sizes, sizes + axis}), sizes[axis], element_count({sizes + axis + 1, x.shape().end()})});
}

Shape lazy::symbols_around_axis(const array& lines) {
  return {Dim::symbol("outer"), Dim::symbol("length"), lines.shape(2) == 1 ? 1 : Dim::symbol("inner")};
}

array reshape(const array& x, Extents shape) {
  const Extents given = shape;
  if (const auto free = std::ranges::find(shape, -1); free != shape.end()) {
    *free = 1;
    const bool is_determined = std::ranges::all_of(shape, [](std::int64_t extent) { return extent > 0; });
    *free = is_determined ? x.size() / element_count(shape) : -1;
  }
  if (std::ranges::any_of(shape, [](std::int64_t extent) { return extent < 0; }) || element_count(shape) != x.size()) {
    throw UserError("cannot reshape {}, which has {} elements, to [{}]", describe(x), x.size(), join(given, ","));
  }
  if (shape == x.shape()) return x;
  return make_view(
      x, shape, [shape](Values v) { return ops::reshape(v[0], symbolic(shape)); },
      [from = x.shape(), shape](const Layout& whole) { return reshaped(whole, from, shape); });
}

array flatten(const array& x, int start_axis, int end_axis) {
  if (x.ndim() == 0) return reshape(x, {1});
  const int first = checked_axis(start_axis, x.ndim());
  const int last = checked_axis(end_axis, x.ndim());
  if (first > last) throw UserError("flatten: axis {} comes after axis {}", start_axis, end_axis);
  Extents shape = x.shape();
  shape[first] = element_count({shape.begin() + first, shape.begin() + last + 1});
  shape.erase(shape.begin() + first + 1, shape.begin() + last + 1);
  return reshape(x, shape);
}

array squeeze(const array& x, const Axes& axes) {
  const Extents chosen = checked_axes(axes, x.ndim());
  Extents shape;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    const bool is_chosen = std::ranges::count(chosen, axis) > 0;
    if (is_chosen && axes.listed && x.shape(axis) != 1)
      throw UserError("cannot squeeze axis {} of {}; it must have size 1", axis, describe(x));
    if (!is_chosen || x.shape(axis) != 1) shape.push_back(x.shape(axis));
  }
  return reshape(x, shape);
}

array expand_dims(const array& x, const Axes& axes) {
  if (!axes.listed) throw UserError("expand_dims needs an axis");
  Extents places = checked_axes(axes, x.ndim() + static_cast<int>(axes.listed->size()));
  std::ranges::sort(places);
  Extents shape = x.shape();
  for (const std::int64_t place : places) shape.insert(shape.begin() + place, 1);
  return reshape(x, shape);
}

array transpose(const array& x, const Axes& axes) {
  Order order = checked_axes(axes, x.ndim());
  if (std::ssize(order) != x.ndim())
    throw UserError("transposing {} takes {} axes, not {}", describe(x), x.ndim(), order.size());
  if (!axes.listed) std::ranges::reverse(order);
  return permute(x, order);
}

array swapaxes(const array& x, int axis1, int axis2) {
  Order order = identity_order(x.ndim());
  std::swap(order[checked_axis(axis1, x.ndim())], order[checked_axis(axis2, x.ndim())]);
  return permute(x, order);
}

array moveaxis(const array& x, int source, int destination) {
  Order order = identity_order(x.ndim());
  const int moved = checked_axis(source, x.ndim());
  order.erase(order.begin() + moved);
  order.insert(order.begin() + checked_axis(destination, x.ndim()), moved);
  return permute(x, order);
}

Extents broadcast_shapes(const Extents& a, const Extents& b) {
  Extents result = a.size() >= b.size() ? a : b;
  const Extents& other = a.size() >= b.size() ? b : a;
  for (std::size_t i = 0; i < other.size(); ++i) {
    std::int64_t& extent = result[result.size() - other.size() + i];
    if (extent == 1) extent = other[i];
    if (other[i] != 1 && other[i] != extent) {
      throw UserError("the shapes [{}] and [{}] do not broadcast; from the right, sizes must be equal or 1",
                      join(a, ","), join(b, ","));
    }
  }
  return result;
}

array broadcast_to(const Operand& x, const Extents& shape) {
  array source = asarray(x);
  if (source.shape() == shape) return source;
  if (broadcast_shapes(source.shape(), shape) != shape)
    throw UserError("cannot broadcast {} to [{}]", describe(source), join(shape, ","));
  const auto relayout = [from = source.shape(), rank = shape.size()](Layout layout) {
    for (std::size_t axis = 0; axis < from.size(); ++axis) layout.strides[axis] *= from[axis] == 1 ? 0 : 1;
    layout.strides.insert(layout.strides.begin(), rank - from.size(), 0);
    return layout;
  };
  return make(source.dtype(), shape, {source},
              {.kind = Kind::broadcast,
               .signature = "broadcast",
               .build = [shape](Values v) { return ops::broadcast(v[0], symbolic(shape)); },
               .relayout = relayout});
}

array view(const array& x, Dtype dtype) {
  if (dtype == x.dtype()) return x;
  if (x.dtype() == bool_) return view(astype(x, uint8), dtype);
  if (dtype == bool_) return astype(view(x, uint8), bool_);
  if (size_of(dtype) == size_of(x.dtype())) {
    return elementwise("bit_cast", dtype, {x}, [dtype](Values v) { return ops::bit_cast(v[0], internal(dtype)); });
  }
  if (x.ndim() == 0 || x.shape(-1) * size_of(x.dtype()) % size_of(dtype) != 0) {
    throw UserError("cannot view {} as {}: its rows must be a multiple of {} bytes long", describe(x), name_of(dtype),
                    size_of(dtype));
  }
  if (x.node()->is_traced)
    throw UserError("in a compiled function, {} can only be viewed as a type of its own size", describe(x));
  Extents shape = x.shape();
  shape.back() = shape.back() * size_of(x.dtype()) / size_of(dtype);
  return make(dtype, shape, {x}, {.compute = same_bytes});
}

array concatenate(const std::vector<array>& arrays, int axis) {
  if (arrays.empty()) throw UserError("there are no arrays to join");
  const int joined = checked_axis(axis, arrays[0].ndim());
  Extents shape = arrays[0].shape();
  shape[joined] = 0;
  Dtype dtype = bool_;
  for (const array& part : arrays) {
    Extents others = part.shape();
    if (others.size() == shape.size()) others[joined] = shape[joined];
    if (others != shape || __builtin_add_overflow(shape[joined], part.shape(joined), &shape[joined])) {
      throw UserError("cannot join {} and {} along axis {}; their other sizes must be equal", describe(arrays[0]),
                      describe(part), axis);
    }
    dtype = promote_types(dtype, part.dtype());
  }
  if (arrays.size() == 1) return arrays[0];
  std::vector<Placed> parts;
  Layout layout = dense_layout(shape);
  for (const array& part : arrays) {
    parts.push_back({astype(part, dtype), layout});
    layout.offset += part.shape(joined) * layout.strides[joined];
  }
  return assembled(shape, parts, {}, [joined](Values v) { return ops::concat(v, joined); });
}

array stack(const std::vector<array>& arrays, int axis) {
  std::vector<array> parts = arrays;
  for (array& part : parts) {
    if (part.shape() != arrays[0].shape())
      throw UserError("cannot stack {} and {}; their shapes must be equal", describe(arrays[0]), describe(part));
    part = expand_dims(part, axis);
  }
  return concatenate(parts, axis);
}

std::vector<array> split(const array& x, std::int64_t sections, int axis) {
  if (sections < 1 || x.shape(axis) % sections != 0)
    throw UserError("axis {} of {} does not split into {} equal parts", axis, describe(x), sections);
  Extents positions;
  for (std::int64_t i = 1; i < sections; ++i) positions.push_back(i * (x.shape(axis) / sections));
  return split_at(x, positions, axis);
}

std::vector<array> split_at(const array& x, const Extents& positions, int axis) {
  std::vector<Index> indices(checked_axis(axis, x.ndim()) + 1, Slice{});
  std::vector<array> parts;
  for (std::size_t i = 0; i <= positions.size(); ++i) {
    indices.back() = Slice{i > 0 ? positions[i - 1] : 0, i < positions.size() ? positions[i] : x.shape(axis)};
    parts.push_back(get_item(x, indices));
  }
  return parts;
}

array pad(const array& x, const std::vector<std::pair<std::int64_t, std::int64_t>>& widths, const Operand& value) {
  if (widths.size() != 1 && std::ssize(widths) != x.ndim())
    throw UserError("padding {} takes one pair of widths or {}, not {}", describe(x), x.ndim(), widths.size());
  Extents shape = x.shape();
  Shape before;
  Shape after;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    const auto [first, last] = widths[widths.size() == 1 ? 0 : axis];
    if (first < 0 || last < 0) throw UserError("padding cannot be negative; slice the array to crop it");
    before.emplace_back(first);
    after.emplace_back(last);
    shape[axis] = (before.back() + shape[axis] + last).constant();
  }
  if (shape == x.shape()) return x;
  // Each axis adds a slab at either end, which spans the earlier axes' old sizes and the later ones' new sizes.
  const array fill = reshape(asarray(value, x.dtype()), {});
  std::vector<Placed> parts;
  Extents slab = shape;
  Layout layout = dense_layout(shape);
  for (int axis = 0; axis < x.ndim(); ++axis) {
    slab[axis] = before[axis].constant();
    parts.push_back({broadcast_to(fill, slab), layout});
    layout.offset += slab[axis] * layout.strides[axis];
    slab[axis] = after[axis].constant();
    parts.push_back({broadcast_to(fill, slab), {layout.offset + x.shape(axis) * layout.strides[axis], layout.strides}});
    slab[axis] = x.shape(axis);
  }
  parts.push_back({x, layout});
  return assembled(shape, parts, {fill}, [=](Values v) { return ops::pad(v.end()[-2], before, after, v.back()); });
}

array flip(const array& x, const Axes& axes) {
  std::vector<Index> indices(x.ndim(), Slice{});
  for (const std::int64_t axis : checked_axes(axes, x.ndim())) indices[axis] = Slice{.step = -1};
  return get_item(x, indices);
}

array tile(const array& x, Extents repeats) {
  Extents shape = x.shape();
  const std::size_t rank = std::max(shape.size(), repeats.size());
  shape.insert(shape.begin(), rank - shape.size(), 1);
  repeats.insert(repeats.begin(), rank - repeats.size(), 1);
  Extents single;
  Extents repeated;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    single.insert(single.end(), {1, shape[axis]});
    repeated.insert(repeated.end(), {repeats[axis], shape[axis]});
    shape[axis] = element_count({repeats[axis], shape[axis]});
  }
  return reshape(broadcast_to(reshape(x, single), repeated), shape);
}

array repeat(const array& x, std::int64_t repeats, std::optional<int> axis) {
  if (!axis) return repeat(flatten(x), repeats, 0);
  const int inner = checked_axis(*axis, x.ndim()) + 1;
  Extents shape = x.shape();
  shape.insert(shape.begin() + inner, repeats);
  return flatten(broadcast_to(expand_dims(x, inner), shape), inner - 1, inner);
}

array roll(const array& x, std::int64_t shift, std::optional<int> axis) {
  if (!axis) return reshape(roll(flatten(x), shift, 0), x.shape());
  if (x.shape(*axis) == 0) return x;
  const std::vector<array> parts = split_at(x, {-(shift % x.shape(*axis))}, *axis);
  return concatenate({parts[1], parts[0]}, *axis);
}

}  // namespace planish
