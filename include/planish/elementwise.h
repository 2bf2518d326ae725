// Operations on each element of lazy arrays. Operands broadcast as in NumPy.
#pragma once

#include "planish/array.h"

#pragma GCC visibility push(default)
namespace planish {

array astype(const array& x, Dtype dtype);

array abs(const array& x);
array negative(const array& x);
array sign(const array& x);
array square(const array& x);
array reciprocal(const array& x);
array sqrt(const array& x);
array rsqrt(const array& x);
array exp(const array& x);
array expm1(const array& x);
array log(const array& x);
array log2(const array& x);
array log10(const array& x);
array log1p(const array& x);
array sin(const array& x);
array cos(const array& x);
array tan(const array& x);
array arcsin(const array& x);
array arccos(const array& x);
array arctan(const array& x);
array sinh(const array& x);
array cosh(const array& x);
array tanh(const array& x);
array arcsinh(const array& x);
array arccosh(const array& x);
array arctanh(const array& x);
array erf(const array& x);
array erfinv(const array& x);
array sigmoid(const array& x);
array floor(const array& x);
array ceil(const array& x);
array trunc(const array& x);
array degrees(const array& x);
array radians(const array& x);
array real(const array& x);
array imag(const array& x);
array conjugate(const array& x);
array isnan(const array& x);
array isinf(const array& x);
array isfinite(const array& x);
array logical_not(const array& x);
array bitwise_invert(const array& x);
/// Ties go to the even number.
array round(const array& x, int decimals = 0);

// Integers wrap. `floor_divide` and `remainder` round down, and give zero for an integer divisor of zero.
array add(const Operand& a, const Operand& b);
array subtract(const Operand& a, const Operand& b);
array multiply(const Operand& a, const Operand& b);
array divide(const Operand& a, const Operand& b);
array floor_divide(const Operand& a, const Operand& b);
array remainder(const Operand& a, const Operand& b);
array power(const Operand& a, const Operand& b);
array maximum(const Operand& a, const Operand& b);
array minimum(const Operand& a, const Operand& b);
array arctan2(const Operand& a, const Operand& b);
array logaddexp(const Operand& a, const Operand& b);
array equal(const Operand& a, const Operand& b);
array not_equal(const Operand& a, const Operand& b);
array less(const Operand& a, const Operand& b);
array less_equal(const Operand& a, const Operand& b);
array greater(const Operand& a, const Operand& b);
array greater_equal(const Operand& a, const Operand& b);
array logical_and(const Operand& a, const Operand& b);
array logical_or(const Operand& a, const Operand& b);
array logical_xor(const Operand& a, const Operand& b);
array bitwise_and(const Operand& a, const Operand& b);
array bitwise_or(const Operand& a, const Operand& b);
array bitwise_xor(const Operand& a, const Operand& b);
array left_shift(const Operand& a, const Operand& b);
array right_shift(const Operand& a, const Operand& b);

array where(const Operand& condition, const Operand& then, const Operand& otherwise);
array clip(const array& x, const std::optional<Operand>& low, const std::optional<Operand>& high);
array isclose(const Operand& a, const Operand& b, double rtol = 1e-5, double atol = 1e-8, bool equal_nan = false);

template <class A, class B>
concept EitherIsArray = (std::is_same_v<A, array> && std::is_convertible_v<B, Operand>) ||
                        (std::is_same_v<B, array> && std::is_convertible_v<A, Operand>);

// clang-format off
template <class A, EitherIsArray<A> B> array operator+(const A& a, const B& b) { return add(a, b); }
template <class A, EitherIsArray<A> B> array operator-(const A& a, const B& b) { return subtract(a, b); }
template <class A, EitherIsArray<A> B> array operator*(const A& a, const B& b) { return multiply(a, b); }
template <class A, EitherIsArray<A> B> array operator/(const A& a, const B& b) { return divide(a, b); }
template <class A, EitherIsArray<A> B> array operator%(const A& a, const B& b) { return remainder(a, b); }
template <class A, EitherIsArray<A> B> array operator==(const A& a, const B& b) { return equal(a, b); }
template <class A, EitherIsArray<A> B> array operator!=(const A& a, const B& b) { return not_equal(a, b); }
template <class A, EitherIsArray<A> B> array operator<(const A& a, const B& b) { return less(a, b); }
template <class A, EitherIsArray<A> B> array operator<=(const A& a, const B& b) { return less_equal(a, b); }
template <class A, EitherIsArray<A> B> array operator>(const A& a, const B& b) { return greater(a, b); }
template <class A, EitherIsArray<A> B> array operator>=(const A& a, const B& b) { return greater_equal(a, b); }
template <class A, EitherIsArray<A> B> array operator&&(const A& a, const B& b) { return logical_and(a, b); }
template <class A, EitherIsArray<A> B> array operator||(const A& a, const B& b) { return logical_or(a, b); }
template <class A, EitherIsArray<A> B> array operator&(const A& a, const B& b) { return bitwise_and(a, b); }
template <class A, EitherIsArray<A> B> array operator|(const A& a, const B& b) { return bitwise_or(a, b); }
template <class A, EitherIsArray<A> B> array operator^(const A& a, const B& b) { return bitwise_xor(a, b); }
template <class A, EitherIsArray<A> B> array operator<<(const A& a, const B& b) { return left_shift(a, b); }
template <class A, EitherIsArray<A> B> array operator>>(const A& a, const B& b) { return right_shift(a, b); }
// clang-format on
inline array operator-(const array& x) { return negative(x); }
inline array operator!(const array& x) { return logical_not(x); }
inline array operator~(const array& x) { return bitwise_invert(x); }

}  // namespace planish
#pragma GCC visibility pop
