// Contractions and norms of lazy arrays.
#pragma once

#include "planish/ops.h"

#pragma GCC visibility push(default)
namespace planish {

/// NumPy's Einstein summation, such as "bij,bjk->bik" or "...ii". Operands are contracted a pair at a time, in their
/// common type, and the pair that shrinks the most goes first. The sum of a single operand has the type of `sum`.
array einsum(std::string_view subscripts, const std::vector<array>& operands);
/// Contracts the last `count` axes of `a` with the first of `b`.
array tensordot(const array& a, const array& b, int count = 2);
array tensordot(const array& a, const array& b, const std::vector<int>& a_axes, const std::vector<int>& b_axes);
/// Contracts the last axes. If either operand has rank 0, multiplies.
array inner(const array& a, const array& b);
array kron(const array& a, const array& b);
/// The sum of a diagonal. By default, the type is the one that `sum` gives.
array trace(const array& x, std::int64_t offset = 0, int axis1 = 0, int axis2 = 1, std::optional<Dtype> dtype = {});
/// alpha * matmul(a, b) + beta * c, where `c` broadcasts to the product. Integers give float32.
array addmm(const array& c, const array& a, const array& b, double alpha = 1, double beta = 1);

namespace linalg {

/// The 2-norm of all the elements along `axes`, which for a matrix is the Frobenius norm.
array norm(const array& x, const Axes& axes = {}, bool keepdims = false);
/// Along one axis, the vector norm of any `order`. Along two, the matrix norm of order 1, -1, infinity or -infinity.
array norm(const array& x, double order, const Axes& axes, bool keepdims = false);

}  // namespace linalg
}  // namespace planish
#pragma GCC visibility pop
