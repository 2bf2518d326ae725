// The keys or the values of one page of words, as the right operand of the microkernel.
#pragma once

#include "compiler/kernels/attention/access.h"
#include "compiler/kernels/gemm/tile.h"

namespace planish::kernels {

/// One thread's copy of such a matrix, with pairs along the product's depth side by side. Its depth counts those dot
/// groups.
class PageMatrix : KernelWriter {
 public:
  /// The memory that a copy takes, in 32-bit lanes.
  static std::int64_t memory_length(const Kernel& kernel, std::int64_t most_depth, std::int64_t columns);

  /// Generates the copy of the words at `rows`, and calls `meanwhile` for each dot group. If the products are paired,
  /// the depth is a multiple of 4, and no code on the left exceeds ops::kLargestKeyCode.
  PageMatrix(Kernel& kernel, const loop::PrimExpr& memory, const View& rows, Dim depth, std::int64_t columns,
             bool is_paired, const loop::Builder::LoopBody& meanwhile);

  const Dim& depth() const { return depth_; }
  std::int64_t columns() const { return columns_; }

  /// The sums of the rows at `left` with `count` columns from `first` on. Paired products need the rows' `terms`.
  Tile multiply(const std::vector<loop::PrimExpr>& left, const loop::PrimExpr& terms, const Dim& first,
                std::int64_t count, const Lookahead& lookahead) const;

 private:
  void interleave(const View& rows, const Dim& dot_group) const;
  void sum_column_terms() const;

  Dim depth_;
  std::int64_t columns_;
  std::int64_t pitch_;
  bool is_paired_;
  loop::PrimExpr column_terms_;  ///< The columns' terms in paired products, negated.
  loop::PrimExpr interleaved_;
};

/// A vector whose lanes add up to the share that two vectors of dot groups have in their row's term.
loop::PrimExpr partial_row_term(Kernel& kernel, const loop::PrimExpr& first, const loop::PrimExpr& second);

}  // namespace planish::kernels
