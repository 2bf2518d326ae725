// Matmul and convolution as one tiled product.
#pragma once

#include "compiler/kernels/evaluator.h"

namespace planish::kernels::gpu {

/// The right operand of a matmul on ops::StoredWeights, which is decoded as it is fetched.
struct ComputedColumns {
  ElementType dtype;  ///< The left operand is converted to this type too.
  /// Gives `count` weights of a row of the stored matrix. That is a power of two up to 8, and `k` is a multiple.
  std::function<loop::PrimExpr(Evaluator&, const Dim& column, const Dim& k, int count)> read;
};

std::string generate_product(Kernel& kernel, const ComputedColumns& columns);

}  // namespace planish::kernels::gpu
