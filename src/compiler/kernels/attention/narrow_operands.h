// Attention under a low precision. Queries meet keys as words, since an error in a score grows in the exponential and
// bf16 would leave too few bits. Weights meet values in bf16, since they span too many magnitudes for one scale.
#pragma once

#include "compiler/kernels/attention/access.h"

namespace planish::kernels {

/// Which of its two products a kernel with queries in lanes narrows.
struct NarrowProducts {
  explicit NarrowProducts(const AttentionAccess& access);

  /// For the name of the kernel's algorithm.
  std::string describe() const;

  bool scores_in_words;
  bool values_in_bf16;
};

/// Rounds a vector of queries in place. Row k of `queries` has element k of each, and rows are `pitch` apart. The first
/// half of the rows become dot groups of words, and the next row their scales.
void round_queries(Kernel& kernel, const loop::PrimExpr& queries, std::int64_t pitch, std::int64_t depth);

/// Each lane of `first` and `second` as a dot group of bf16, in the bits of an f32.
loop::PrimExpr bf16_pairs(const loop::PrimExpr& first, const loop::PrimExpr& second);

}  // namespace planish::kernels
