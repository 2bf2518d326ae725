// Running totals along an axis.
#include <cmath>

#include "api/array/node.h"

namespace planish {

using namespace lazy;
using graph::Reduction;

namespace {

/// Element i of the result is element i - distance of `x`.
array shifted(const array& x, int axis, std::int64_t distance, const Operand& fill) {
  std::vector<std::pair<std::int64_t, std::int64_t>> widths(x.ndim());
  widths[axis].first = distance;
  return pad(slice(x, axis, 0, x.shape(axis) - distance), widths, fill);
}

array running(Reduction kind, const array& x, int axis) {
  if (x.dtype() == bool_) return astype(running(kind, astype(x, uint8), axis), bool_);
  if (x.dtype() == complex64 && kind == Reduction::sum)
    return make_complex(running(kind, real(x), axis), running(kind, imag(x), axis));
  if (x.dtype() == complex64) {
    // The graph has no complex product, so each step doubles the span that an element covers.
    array totals = x;
    for (std::int64_t span = 1; span < x.shape(axis); span *= 2) totals = shifted(totals, axis, span, 1) * totals;
    return totals;
  }
  const array lines = around_axis(x, axis);
  const auto build = [kind](Values v) { return ops::precise_cumulative(kind, v[0], 1); };
  return reshape(
      compiled("scan " + name_of(kind), x.dtype(), lines.shape(), {lines}, {symbols_around_axis(lines)}, build),
      x.shape());
}

array scan(Reduction kind, const array& x, std::optional<int> axis, bool reverse, bool inclusive,
           const Operand& identity) {
  if (!axis) return scan(kind, flatten(x), 0, reverse, inclusive, identity);
  if (reverse) return flip(scan(kind, flip(x, *axis), axis, false, inclusive, identity), *axis);
  const int along = checked_axis(*axis, x.ndim());
  if (x.size() == 0) return x;
  return running(kind, inclusive ? x : shifted(x, along, 1, identity), along);
}

}  // namespace

array cumsum(const array& x, std::optional<int> axis, bool reverse, bool inclusive) {
  return scan(Reduction::sum, x.dtype() == bool_ ? astype(x, int32) : x, axis, reverse, inclusive, 0);
}

array cumprod(const array& x, std::optional<int> axis, bool reverse, bool inclusive) {
  return scan(Reduction::product, x, axis, reverse, inclusive, 1);
}

array cummax(const array& x, std::optional<int> axis, bool reverse, bool inclusive) {
  require_real("an order", x);
  // The cast saturates to the lowest integer.
  return scan(Reduction::max, x, axis, reverse, inclusive, x.dtype() == bool_ ? 0 : -INFINITY);
}

array cummin(const array& x, std::optional<int> axis, bool reverse, bool inclusive) {
  return mirrored(cummax(mirrored(x), axis, reverse, inclusive));
}

}  // namespace planish
