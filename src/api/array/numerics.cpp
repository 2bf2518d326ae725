#include "planish/numerics.h"

#include <cfloat>
#include <cmath>

#include "api/array/node.h"

namespace planish {

using namespace lazy;

namespace {

double largest_finite(Dtype dtype) {
  if (dtype == float16) return 0x1.ffcp15;
  if (dtype == bfloat16) return 0x1.fep127;
  return dtype == float32 ? FLT_MAX : DBL_MAX;
}

}  // namespace

array diff(const array& x, std::int64_t n, int axis) {
  const int along = checked_axis(axis, x.ndim());
  if (n < 0) throw UserError("diff needs an n of at least 0, not {}", n);
  if (n >= x.shape(along)) return slice(x, along, 0, 0);
  array result = x;
  for (std::int64_t count = x.shape(along) - 1; count >= x.shape(along) - n; --count)
    result = slice(result, along, 1, count) - slice(result, along, 0, count);
  return result;
}

std::pair<array, array> divmod(const Operand& a, const Operand& b) { return {floor_divide(a, b), remainder(a, b)}; }

array count_nonzero(const array& x, const Axes& axes, bool keepdims) { return sum(astype(x, bool_), axes, keepdims); }

array isposinf(const array& x) {
  require_real("isposinf", x);
  return x == INFINITY;
}

array isneginf(const array& x) {
  require_real("isneginf", x);
  return x == -INFINITY;
}

array nan_to_num(const array& x, double nan, std::optional<double> posinf, std::optional<double> neginf) {
  if (x.dtype() == complex64)
    return make_complex(nan_to_num(real(x), nan, posinf, neginf), nan_to_num(imag(x), nan, posinf, neginf));
  if (!is_float(x.dtype())) return x;
  const double largest = largest_finite(x.dtype());
  return where(isnan(x), nan,
               where(isposinf(x), posinf.value_or(largest), where(isneginf(x), neginf.value_or(-largest), x)));
}

}  // namespace planish
