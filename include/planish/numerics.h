// Differences, quotients and special values of lazy arrays.
#pragma once

#include "planish/ops.h"

#pragma GCC visibility push(default)
namespace planish {

/// Subtracts each element from the next, `n` times over.
array diff(const array& x, std::int64_t n = 1, int axis = -1);
/// `floor_divide` and `remainder`.
std::pair<array, array> divmod(const Operand& a, const Operand& b);
array count_nonzero(const array& x, const Axes& axes = {}, bool keepdims = false);

array isposinf(const array& x);
array isneginf(const array& x);
/// Replaces NaN and the infinities, which by default become the finite numbers nearest to them.
array nan_to_num(const array& x, double nan = 0, std::optional<double> posinf = {}, std::optional<double> neginf = {});

}  // namespace planish
#pragma GCC visibility pop
