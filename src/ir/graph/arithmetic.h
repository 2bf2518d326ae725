// Operators on values, for compositions that read as their formulas. A number takes the type of the other operand.
#pragma once

#include "ir/graph/ops.h"

namespace planish::graph {

inline Value operator-(Value x) { return ops::neg(x); }
inline Value operator+(Value a, Value b) { return ops::add(a, b); }
inline Value operator-(Value a, Value b) { return ops::sub(a, b); }
inline Value operator*(Value a, Value b) { return ops::mul(a, b); }
inline Value operator/(Value a, Value b) { return ops::div(a, b); }

inline Value operator+(Value a, double b) { return a + ops::scalar_like(a, b); }
inline Value operator-(Value a, double b) { return a - ops::scalar_like(a, b); }
inline Value operator*(Value a, double b) { return b == 1 ? a : a * ops::scalar_like(a, b); }
inline Value operator/(Value a, double b) { return b == 1 ? a : a / ops::scalar_like(a, b); }
inline Value operator-(double a, Value b) { return ops::scalar_like(b, a) - b; }
inline Value operator/(double a, Value b) { return ops::scalar_like(b, a) / b; }

inline Value operator&(Value a, Value b) { return ops::bit_and(a, b); }
inline Value operator|(Value a, Value b) { return ops::bit_or(a, b); }

}  // namespace planish::graph

namespace planish::ops {

inline Value less(Value a, double b) { return less(a, scalar_like(a, b)); }
inline Value less(double a, Value b) { return less(scalar_like(b, a), b); }
inline Value equal(Value a, double b) { return equal(a, scalar_like(a, b)); }
inline Value at_most(Value a, Value b) {
  return is_float(a.dtype()) ? less(a, b) | equal(a, b) : logical_not(less(b, a));
}
inline Value minimum(Value a, double b) { return minimum(a, scalar_like(a, b)); }
inline Value maximum(Value a, double b) { return maximum(a, scalar_like(a, b)); }
inline Value clamp(Value x, double low, double high) { return minimum(maximum(x, low), high); }
inline Value select(Value condition, Value a, double b) { return select(condition, a, scalar_like(a, b)); }
inline Value select(Value condition, double a, Value b) { return select(condition, scalar_like(b, a), b); }
inline Value floor(Value x) { return math("floor", {x}); }
inline Value ceil(Value x) { return -floor(-x); }
inline Value rint(Value x) { return math("rint", {x}); }

}  // namespace planish::ops
