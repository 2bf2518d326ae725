// Norms, traces, and products that need no contraction of their own.
#include "planish/linalg.h"

#include <cmath>

#include "api/array/node.h"

namespace planish {

using namespace lazy;

namespace {

/// The squares of the absolute values, in float64, where those of narrower types neither overflow nor vanish.
array wide_squares(const array& x) {
  const array squares = square(astype(real(x), float64));
  return x.dtype() == complex64 ? squares + square(astype(imag(x), float64)) : squares;
}

array wide_sizes(const array& x) { return x.dtype() == complex64 ? sqrt(wide_squares(x)) : abs(astype(x, float64)); }

/// The greatest of `sizes` along `axis` if `order` is positive, and otherwise the least. The axis stays.
array extreme_size(const array& sizes, double order, int axis) {
  if (order < 0) return min(sizes, axis, true);
  return sizes.shape(axis) == 0 ? sum(sizes, axis, true) : max(sizes, axis, true);
}

array vector_norm(const array& x, double order, int axis) {
  if (order == 0) return sum(x != 0, axis, true);
  if (order == 2) return sqrt(sum(wide_squares(x), axis, true));
  if (order == 1) return sum(wide_sizes(x), axis, true);
  if (std::isinf(order)) return extreme_size(wide_sizes(x), order, axis);
  return power(sum(power(wide_sizes(x), order), axis, true), 1 / order);
}

array matrix_norm(const array& x, double order, int rows, int columns) {
  if (std::abs(order) == 1) return extreme_size(sum(wide_sizes(x), rows, true), order, columns);
  if (std::isinf(order)) return extreme_size(sum(wide_sizes(x), columns, true), order, rows);
  throw UserError("there is no matrix norm of order {} here; use the Frobenius norm, or the order 1, -1, inf or -inf",
                  order);
}

Dtype norm_type(const array& x) { return x.dtype() == complex64 ? float32 : inexact_type(x.dtype()); }

}  // namespace

array kron(const array& a, const array& b) {
  Extents left;
  Extents right;
  Extents shape;
  for (int axis = -std::max(a.ndim(), b.ndim()); axis < 0; ++axis) {
    const auto extent = [axis](const array& x) { return axis < -x.ndim() ? 1 : x.shape(axis); };
    left.insert(left.end(), {extent(a), 1});
    right.insert(right.end(), {1, extent(b)});
    shape.push_back(element_count({extent(a), extent(b)}));
  }
  return reshape(reshape(a, left) * reshape(b, right), shape);
}

array trace(const array& x, std::int64_t offset, int axis1, int axis2, std::optional<Dtype> dtype) {
  const array terms = diagonal(x, offset, axis1, axis2);
  return dtype ? astype(sum(astype(terms, *dtype), -1), *dtype) : sum(terms, -1);
}

array addmm(const array& c, const array& a, const array& b, double alpha, double beta) {
  const Dtype dtype = inexact_type(promote_types(c.dtype(), promote_types(a.dtype(), b.dtype())));
  const array product = matmul(astype(a, dtype), astype(b, dtype));
  const array addend = broadcast_to(astype(c, working_type(dtype)), product.shape());
  // As in BLAS, a beta of zero ignores the addend, even where that is not finite.
  return rounded_once(product,
                      [&](const array& wide) { return beta == 0 ? wide * alpha : wide * alpha + addend * beta; });
}

array linalg::norm(const array& x, const Axes& axes, bool keepdims) {
  return astype(sqrt(sum(wide_squares(x), axes, keepdims)), norm_type(x));
}

array linalg::norm(const array& x, double order, const Axes& axes, bool keepdims) {
  const Extents checked = checked_axes(axes, x.ndim());
  const std::vector<int> chosen(checked.begin(), checked.end());
  if (chosen.size() != 1 && chosen.size() != 2) {
    throw UserError("a norm of order {} runs along one axis or two, not {} of {}; name the axes", order, chosen.size(),
                    describe(x));
  }
  const array norms =
      astype(chosen.size() == 1 ? vector_norm(x, order, chosen[0]) : matrix_norm(x, order, chosen[0], chosen[1]),
             norm_type(x));
  return keepdims ? norms : squeeze(norms, chosen);
}

}  // namespace planish
