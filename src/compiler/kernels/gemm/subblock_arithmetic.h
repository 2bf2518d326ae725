// What the two arithmetics of quantised weights share: the walk along a panel, a sub-block at a time.
#pragma once

#include "compiler/kernels/gemm/block_arithmetic.h"
#include "compiler/kernels/gemm/unpacker.h"
#include "compiler/kernels/gemm/weight_stream.h"

namespace planish::kernels {

/// One sub-block of some vectors of columns.
struct Subblock {
  std::span<const Unpacker> vectors;
  Dim number;  ///< In its block.

  /// For each of the vectors.
  std::vector<Unpacker::DotGroupLevels> levels() const {
    std::vector<Unpacker::DotGroupLevels> each;
    for (const Unpacker& vector : vectors) each.push_back(vector.levels(number));
    return each;
  }
};

class SubblockArithmetic : public BlockArithmetic {
 public:
  void multiply_row(std::span<const loop::PrimExpr> panels, const loop::PrimExpr& records,
                    std::span<const loop::PrimExpr> totals) final;
  /// Adds one record's products to `totals`. There is one for each of the vectors, and a prefetch for each panel.
  virtual void add_to_row(const Subblock& weights, const loop::PrimExpr& record, std::span<const loop::PrimExpr> totals,
                          std::span<const StreamPrefetch> prefetches) = 0;

 protected:
  SubblockArithmetic(Kernel& kernel, const BlockLayout& layout)
      : BlockArithmetic(
            kernel, {layout.packed(), layout.width(), kSubblockLength, layout.blocks() * layout.subblocks_in_block()}),
        layout_(layout) {}

  /// Takes a tile's columns of one sub-block, its records, their totals, whose rows are a panel wide, and what to
  /// prefetch meanwhile.
  using AddToRows = std::function<void(const Subblock&, const loop::PrimExpr& records, const loop::PrimExpr& totals,
                                       const StreamPrefetch&)>;
  /// The loops of `multiply_rows`.
  void for_each_subblock(const StripPass& pass, const AddToRows& body);

  BlockLayout layout_;

 private:
  /// Appends the vectors of one tile, from `column` of the block on.
  void add_unpackers(std::vector<Unpacker>& unpackers, const loop::PrimExpr& block, const Dim& column) const;
  StreamPrefetch prefetch_for(const loop::PrimExpr& block, const Dim& tile, const Dim& subblock) const;
  loop::PrimExpr records_of(const loop::PrimExpr& records, const Dim& block, const Dim& subblock,
                            const Dim& rows) const;
  std::int64_t tiles() const { return layout_.width() / tile_width(); }
};

}  // namespace planish::kernels
