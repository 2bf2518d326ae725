// The functions that activations are made of, in the fewest instructions that a CPU allows.
#pragma once

#include "compiler/kernels/evaluator.h"

namespace planish::kernels {

/// The element of `node` at `index`, or no expression if the node's tensor expression is as fast.
loop::PrimExpr fast_activation(Kernel& kernel, Evaluator& evaluator, const graph::Node& node, const Shape& index);

}  // namespace planish::kernels
