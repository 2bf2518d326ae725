#include "ir/layers/norms.h"

#include "ir/graph/arithmetic.h"

namespace planish::layers {

using graph::Value;

namespace {

template <class Epsilon>
Normalized normalize_with(Value x, const Extents& axes, Epsilon epsilon, bool centred) {
  const Value mean = ops::mean(x, axes);
  const Value given = x;
  if (centred) x = x - mean;
  // A norm over several axes is several kernels. With a difference of its own for each, none has to be stored.
  const Value deviation = centred && axes.size() > 1 ? mean - given : x;
  const Value inverse_deviation = 1 / ops::sqrt(ops::mean(deviation * deviation, axes) + epsilon);
  return {x * inverse_deviation, mean, inverse_deviation};
}

}  // namespace

Normalized normalize(Value x, const Extents& axes, double epsilon, bool centred) {
  return normalize_with(x, axes, epsilon, centred);
}

Normalized normalize(Value x, const Extents& axes, Value epsilon, bool centred) {
  return normalize_with(x, axes, epsilon, centred);
}

Value rms_norm(Value x, Value gain, double epsilon) {
  return normalize(x, {x.rank() - 1}, epsilon, false).value * gain;
}

Value layer_norm(Value x, Value gain, Value bias, double epsilon) {
  const Value y = normalize(x, {x.rank() - 1}, epsilon).value * gain;
  return bias ? y + bias : y;
}

Value batch_norm(Value x, Value gain, Value bias, Value mean, Value variance, double epsilon) {
  // In this form all but one multiply and one add is computed while compiling, and can fold into a convolution.
  const Value scale = gain / ops::sqrt(variance + epsilon);
  return x * scale + (bias - mean * scale);
}

}  // namespace planish::layers
