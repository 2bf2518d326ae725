// Attention's softmax, for rows that lie in memory. It leaves the division by their sum to whoever uses them.
#pragma once

#include "compiler/kernels/kernel.h"

namespace planish::kernels {

/// What `weights` is the softmax of, along its rows. No value unless it is one that `kernel` computes.
graph::Value operand_of_softmax(const Kernel& kernel, graph::Value weights);

/// A row needs room for this many floats after its end.
inline std::int64_t softmax_margin(const Kernel& kernel) { return 2L * kernel.lanes(); }

loop::Expr largest_of_row(Kernel& kernel, const loop::Expr& row, const Dim& length);
/// Follows the above. Replaces each x with exp(x - largest), and returns their sum.
loop::Expr exponentiate_row(Kernel& kernel, const loop::Expr& row, const Dim& length, const loop::Expr& largest);

}  // namespace planish::kernels
