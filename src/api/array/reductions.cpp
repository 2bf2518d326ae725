#include <cmath>

#include "api/array/node.h"

namespace planish {

using namespace lazy;

namespace {

using Combine = array (*)(const Operand&, const Operand&);

array finish(const array& kept, const Extents& axes, bool keepdims) {
  return keepdims ? kept : squeeze(kept, std::vector<int>(axes.begin(), axes.end()));
}

array reduce(Kind kind, const array& x, const Axes& chosen, bool keepdims) {
  const Extents axes = checked_axes(chosen, x.ndim());
  Extents shape = x.shape();
  for (const std::int64_t axis : axes) shape[axis] = 1;
  const auto build = [=](Values v) { return build_reduction(kind, v[0], axes); };
  return finish(shape == x.shape() ? x : make(x.dtype(), shape, {x}, {kind, kind == Kind::sum ? "sum" : "max", build}),
                axes, keepdims);
}

std::int64_t count_along(const array& x, const Axes& axes) {
  std::int64_t count = 1;
  for (const std::int64_t axis : checked_axes(axes, x.ndim())) count *= x.shape()[axis];
  return count;
}

/// Narrow integers are summed and multiplied in 32 bits.
array widened(const array& x) {
  if (x.dtype() >= float16 || size_of(x.dtype()) >= 4) return x;
  return astype(x, x.dtype() >= uint8 ? uint32 : int32);
}

/// Reverses the order of any real type, exactly.
array mirrored(const array& x) { return x.dtype() < float16 ? ~x : -x; }

array multiply_along(array x, int axis) {
  while (x.shape(axis) != 1) {
    const std::int64_t half = std::max<std::int64_t>((x.shape(axis) + 1) / 2, 1);
    std::vector<std::pair<std::int64_t, std::int64_t>> widths(x.ndim());
    widths[axis].second = 2 * half - x.shape(axis);
    x = pad(x, widths, 1);
    x = slice(x, axis, 0, half) * slice(x, axis, half, half);
  }
  return x;
}

/// Element i of the result is element i - distance of `x`.
array shifted(const array& x, int axis, std::int64_t distance, const Operand& fill) {
  std::vector<std::pair<std::int64_t, std::int64_t>> widths(x.ndim());
  widths[axis].first = distance;
  return pad(slice(x, axis, 0, x.shape(axis) - distance), widths, fill);
}

/// A prefix scan in log2(n) steps, each of which doubles the span that an element covers.
array scan(const array& x, std::optional<int> axis, bool reverse, bool inclusive, Combine combine,
           const Operand& identity) {
  if (!axis) return scan(flatten(x), 0, reverse, inclusive, combine, identity);
  if (reverse) return flip(scan(flip(x, *axis), axis, false, inclusive, combine, identity), *axis);
  const int along = checked_axis(*axis, x.ndim());
  array totals = inclusive || x.size() == 0 ? x : shifted(x, along, 1, identity);
  for (std::int64_t span = 1; span < x.shape(along); span *= 2)
    totals = combine(shifted(totals, along, span, identity), totals);
  return totals;
}

}  // namespace

array sum(const array& x, const Axes& axes, bool keepdims) {
  if (x.dtype() == complex64) return make_complex(sum(real(x), axes, keepdims), sum(imag(x), axes, keepdims));
  return reduce(Kind::sum, widened(x), axes, keepdims);
}

array prod(const array& x, const Axes& axes, bool keepdims) {
  const Extents chosen = checked_axes(axes, x.ndim());
  array result = is_half(x.dtype()) ? astype(x, float32) : widened(x);
  for (const std::int64_t axis : chosen) result = multiply_along(result, static_cast<int>(axis));
  return finish(astype(result, widened(x).dtype()), chosen, keepdims);
}

array max(const array& x, const Axes& axes, bool keepdims) {
  require_real("an order", x);
  if (count_along(x, axes) == 0) throw UserError("an empty axis of {} has no greatest or least element", describe(x));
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
  if (!axis) return reshape(argmax(flatten(x), 0), Extents(keepdims ? x.ndim() : 0, 1));
  Extents along(x.ndim(), 1);
  along[checked_axis(*axis, x.ndim())] = x.shape(*axis);
  return min(where(x == max(x, *axis, true) || isnan(x), iota(along, uint32), x.shape(*axis)), *axis, keepdims);
}

array argmin(const array& x, std::optional<int> axis, bool keepdims) { return argmax(mirrored(x), axis, keepdims); }

array cumsum(const array& x, std::optional<int> axis, bool reverse, bool inclusive) {
  return scan(x.dtype() == bool_ ? widened(x) : x, axis, reverse, inclusive, add, 0);
}

array cumprod(const array& x, std::optional<int> axis, bool reverse, bool inclusive) {
  return scan(x, axis, reverse, inclusive, multiply, 1);
}

array cummax(const array& x, std::optional<int> axis, bool reverse, bool inclusive) {
  require_real("an order", x);
  // The cast saturates to the lowest integer.
  return scan(x, axis, reverse, inclusive, maximum, x.dtype() == bool_ ? 0 : -INFINITY);
}

array cummin(const array& x, std::optional<int> axis, bool reverse, bool inclusive) {
  return mirrored(cummax(mirrored(x), axis, reverse, inclusive));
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
