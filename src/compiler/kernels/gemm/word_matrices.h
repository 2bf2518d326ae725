// Products of f32 whose operands are rounded to words inside a kernel. Each row of the left operand has its own scale,
// from its largest magnitude, and each column of the right one, from the sum of its magnitudes. By Hölder's inequality
// no sum then overflows 32 bits.
#pragma once

#include "compiler/kernels/kernel.h"

namespace planish::kernels {

/// Where each kind of number lies among the factors of one matrix of weights. Each kind starts a cache line. The first
/// is the size of each row, by which the weights are divided and the activations multiplied.
struct WordFactorLayout {
  WordFactorLayout(std::int64_t depth, std::int64_t columns);

  std::int64_t column_scales;  ///< NaN for a column with a weight that is not finite.
  std::int64_t size;
};

struct WordWeights {
  graph::Value codes;    ///< i32[matrices, depth / 2, columns], in dot groups.
  graph::Value factors;  ///< f32[matrices, WordFactorLayout::size]
};

/// `matrices` are weights of f32: [matrices, depth, columns], with an even depth. Stored libraries rely on the results,
/// through their recipes.
WordWeights round_to_words(graph::Value matrices);

/// Rows of f32 that become words in their own place, which must hold whole vectors.
struct RowsToRound {
  std::int64_t depth;
  std::vector<loop::PrimExpr> starts;
  /// Gets a scale for each row, which is not finite if the row is not, or is too small to be scaled.
  loop::PrimExpr scales;
  loop::PrimExpr factors;  ///< The sizes of the weights' rows.
};

void round_rows(Kernel& kernel, const RowsToRound& rows);

}  // namespace planish::kernels
