#include "ir/layers/activations.h"

#include <numbers>

#include "ir/graph/arithmetic.h"

namespace planish::layers {

using graph::Value;

Value silu(Value x) { return x / (ops::exp(-x) + 1); }

Value swish(Value x, double alpha) { return x * ops::sigmoid(x * alpha); }

Value gelu(Value x, bool by_tanh) {
  using std::numbers::sqrt2;
  const Value curve =
      by_tanh ? ops::tanh((x + x * x * x * 0.044715) * (sqrt2 * std::numbers::inv_sqrtpi)) : ops::erf(x * (sqrt2 / 2));
  return x * 0.5 * (curve + 1);
}

Value leaky_relu(Value x, Value slope) { return ops::select(ops::less(x, 0), x * slope, x); }

Value hard_sigmoid(Value x, double slope, double offset) {
  return ops::minimum(ops::relu(ops::add(ops::mul(x, ops::scalar_like(x, slope)), ops::scalar_like(x, offset))),
                      ops::scalar_like(x, 1));
}

Value softplus(Value x) { return ops::relu(x) + ops::math("log1p", {ops::exp(-ops::abs(x))}); }

Value elu(Value x, double alpha) { return ops::select(ops::less(x, 0), ops::math("expm1", {x}) * alpha, x); }

Value soft_cap(Value x, double cap) { return ops::tanh(x / cap) * cap; }

}  // namespace planish::layers
