#include "api/array/node.h"
#include "ir/graph/arithmetic.h"

namespace planish {

using namespace lazy;

namespace {

array finish(const array& kept, const Extents& axes, bool keepdims) {
  return keepdims ? kept : squeeze(kept, std::vector<int>(axes.begin(), axes.end()));
}

array reduce(Kind kind, const array& x, const Axes& chosen, bool keepdims) {
  const Extents axes = checked_axes(chosen, x.ndim());
  Extents shape = x.shape();
  for (const std::int64_t axis : axes) shape[axis] = 1;
  const char* name = kind == Kind::sum ? "sum" : kind == Kind::max ? "max" : "product";
  const auto build = [=](Values v) { return build_reduction(kind, v[0], axes); };
  return finish(shape == x.shape() ? x : make(x.dtype(), shape, {x}, {kind, name, build}), axes, keepdims);
}

std::int64_t count_along(const array& x, const Axes& axes) {
  std::int64_t count = 1;
  for (const std::int64_t axis : checked_axes(axes, x.ndim())) count *= x.shape()[axis];
  return count;
}

void require_order(const array& x, const Axes& axes) {
  require_real("an order", x);
  if (count_along(x, axes) == 0) throw UserError("an empty axis of {} has no greatest or least element", describe(x));
}

/// Narrow integers are summed and multiplied in 32 bits.
array widened(const array& x) {
  if (x.dtype() >= float16 || size_of(x.dtype()) >= 4) return x;
  return astype(x, x.dtype() >= uint8 ? uint32 : int32);
}

/// The graph has no complex product, so each step multiplies one half by the other.
array multiply_complex(array x, int axis) {
  while (x.shape(axis) != 1) {
    const std::int64_t half = std::max<std::int64_t>((x.shape(axis) + 1) / 2, 1);
    std::vector<std::pair<std::int64_t, std::int64_t>> widths(x.ndim());
    widths[axis].second = 2 * half - x.shape(axis);
    x = pad(x, widths, 1);
    x = slice(x, axis, 0, half) * slice(x, axis, half, half);
  }
  return x;
}

/// For types of at most 32 bits. It reads `x` once: each element becomes an i64 with its order in the high half and its
/// position, counted downwards so that the first wins, in the low half.
Value first_extreme(Value x, bool is_least) {
  const Value positions = ops::positions_along(x, 1);
  const ElementType dtype = x.dtype();
  Value order = ops::cast(x, ElementType::i32);
  if (dtype == ElementType::u32) order = order + INT32_MIN;
  if (is_float(dtype)) {
    x = ops::cast(x, ElementType::f32);
    // Both zeros become 0, and a negative number the negated bits of its magnitude.
    const Value magnitude = ops::bit_cast(ops::abs(x), ElementType::i32);
    order = ops::select(ops::less(x, 0), -magnitude, magnitude);
  }
  if (is_least) order = ops::mirrored(order);
  if (is_float(dtype)) order = ops::select(ops::is_nan(x), ops::scalar_like(order, INT32_MAX), order);
  const Value packed = ops::cast(order, ElementType::i64) * 0x1p32 + (UINT32_MAX - positions);
  return ops::cast(UINT32_MAX - ops::reduce(graph::Reduction::max, packed, {1}), ElementType::u32);
}

/// For the other types, which takes a second pass.
Value first_extreme_of_wide(Value x, bool is_least) {
  const auto extreme = [](Value terms, bool least) {
    const Value greatest = ops::reduce(graph::Reduction::max, least ? ops::mirrored(terms) : terms, {1});
    return least ? ops::mirrored(greatest) : greatest;
  };
  const Value is_extreme = ops::equal(x, extreme(x, is_least)) | ops::is_nan(x);
  return ops::cast(extreme(ops::select(is_extreme, ops::positions_along(x, 1), UINT32_MAX), true), ElementType::u32);
}

array position_of_extreme(const array& x, std::optional<int> axis, bool keepdims, bool is_least) {
  if (!axis) return reshape(position_of_extreme(flatten(x), 0, false, is_least), Extents(keepdims ? x.ndim() : 0, 1));
  require_order(x, *axis);
  const int along = checked_axis(*axis, x.ndim());
  if (x.shape(along) > UINT32_MAX) throw UserError("an axis of {} has more positions than uint32 holds", describe(x));
  array lines = around_axis(x, along);
  Shape symbols = symbols_around_axis(lines);
  // The fastest kernel reduces the last axis.
  if (lines.shape(2) == 1) {
    lines = squeeze(lines, 2);
    symbols.pop_back();
  }
  const auto build = [is_least](Values v) {
    return size_of(v[0].dtype()) <= 4 ? first_extreme(v[0], is_least) : first_extreme_of_wide(v[0], is_least);
  };
  SizeValues typical{{"outer", kTypicalLong}, {"length", kTypicalLong}};
  typical[*symbols.back().symbol_name()] = typical_row(lines.shape(-1));
  Extents shape = lines.shape();
  shape[1] = 1;
  const array positions = compiled(is_least ? "argmin" : "argmax", uint32, shape, {lines}, {symbols}, build, typical);
  shape = x.shape();
  shape[along] = 1;
  return finish(reshape(positions, shape), {along}, keepdims);
}

}  // namespace

array sum(const array& x, const Axes& axes, bool keepdims) {
  if (x.dtype() == complex64) return make_complex(sum(real(x), axes, keepdims), sum(imag(x), axes, keepdims));
  return reduce(Kind::sum, widened(x), axes, keepdims);
}

array prod(const array& x, const Axes& axes, bool keepdims) {
  if (x.dtype() != complex64) return reduce(Kind::product, widened(x), axes, keepdims);
  const Extents chosen = checked_axes(axes, x.ndim());
  array result = x;
  for (const std::int64_t axis : chosen) result = multiply_complex(result, static_cast<int>(axis));
  return finish(result, chosen, keepdims);
}

array max(const array& x, const Axes& axes, bool keepdims) {
  require_order(x, axes);
  return reduce(Kind::max, x, axes, keepdims);
}

array min(const array& x, const Axes& axes, bool keepdims) { return mirrored(max(mirrored(x), axes, keepdims)); }
array any(const array& x, const Axes& axes, bool keepdims) {
  return reduce(Kind::max, astype(x, bool_), axes, keepdims);
}
array all(const array& x, const Axes& axes, bool keepdims) { return !any(!x, axes, keepdims); }

array mean(const array& x, const Axes& axes, bool keepdims) {
  return rounded_once(x, [&](const array& wide) { return sum(wide, axes, keepdims) / count_along(x, axes); });
}

array var(const array& x, const Axes& axes, bool keepdims, int ddof) {
  const array wide = astype(x, working_type(x.dtype()));
  const array squares = sum(square(abs(wide - mean(wide, axes, true))), axes, keepdims);
  return astype(squares / std::max<std::int64_t>(count_along(x, axes) - ddof, 0), inexact_type(real(x).dtype()));
}

array stddev(const array& x, const Axes& axes, bool keepdims, int ddof) {
  return astype(sqrt(var(astype(x, working_type(x.dtype())), axes, keepdims, ddof)), inexact_type(real(x).dtype()));
}

array logsumexp(const array& x, const Axes& axes, bool keepdims) {
  const array kept = rounded_once(x, [&](const array& wide) {
    const array greatest = max(wide, axes, true);
    const array shift = where(isinf(greatest), 0, greatest);
    return log(sum(exp(wide - shift), axes, true)) + shift;
  });
  return finish(kept, checked_axes(axes, x.ndim()), keepdims);
}

array softmax(const array& x, const Axes& axes) {
  if (x.size() == 0) return astype(x, inexact_type(x.dtype()));
  return rounded_once(x, [&](const array& wide) {
    const array powers = exp(wide - max(wide, axes, true));
    return powers / sum(powers, axes, true);
  });
}

array argmax(const array& x, std::optional<int> axis, bool keepdims) {
  return position_of_extreme(x, axis, keepdims, false);
}

array argmin(const array& x, std::optional<int> axis, bool keepdims) {
  return position_of_extreme(x, axis, keepdims, true);
}

array array_equal(const Operand& a, const Operand& b, bool equal_nan) {
  const auto [x, y] = promoted(a, b);
  if (x.shape() != y.shape()) return asarray(false);
  return all(equal_nan ? x == y || (isnan(x) && isnan(y)) : x == y);
}

array allclose(const Operand& a, const Operand& b, double rtol, double atol, bool equal_nan) {
  return all(isclose(a, b, rtol, atol, equal_nan));
}

}  // namespace planish
