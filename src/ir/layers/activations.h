// Activation functions. `relu`, `sigmoid` and `tanh`, which passes and arrays use too, are among the `ops`.
#pragma once

#include "ir/graph/graph.h"

namespace planish::layers {

/// x / (1 + exp(-x)). This takes fewer instructions than `swish`, and is 0 where exp overflows, below about -88.
graph::Value silu(graph::Value x);
/// x * sigmoid(alpha * x).
graph::Value swish(graph::Value x, double alpha);
/// With `by_tanh`, the approximation by tanh in the place of erf.
graph::Value gelu(graph::Value x, bool by_tanh);
graph::Value leaky_relu(graph::Value x, graph::Value slope);
/// slope * x + offset, clamped to [0, 1].
graph::Value hard_sigmoid(graph::Value x, double slope, double offset);
graph::Value softplus(graph::Value x);
graph::Value elu(graph::Value x, double alpha);
/// cap * tanh(x / cap), which is close to `x` near zero and stays between -cap and cap.
graph::Value soft_cap(graph::Value x, double cap);

}  // namespace planish::layers
