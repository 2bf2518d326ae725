// Tiled products whose right operand another generator computes.
#pragma once

#include "compiler/kernels/evaluator.h"

namespace planish::kernels::gpu {

struct ComputedColumns {
  ElementType dtype;
  /// Gives `count` weights of one column from `k` on. `count` is a power of two up to 8 that provably divides `k`.
  std::function<loop::PrimExpr(Evaluator&, const Dim& column, const Dim& k, int count)> read;
};

std::string generate_product(Kernel& kernel, const ComputedColumns& columns);

}  // namespace planish::kernels::gpu
