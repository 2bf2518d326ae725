// Attention's two products on a KV cache of words. A query is rounded once, and a row's softmax weights once for each
// page, with the values' scales folded in. Keys that a row does not see get the weight 0, which is safe for integers.
#pragma once

#include "compiler/kernels/attention/key_sources.h"
#include "compiler/kernels/attention/online_softmax.h"
#include "compiler/kernels/gemm/tile.h"

namespace planish::kernels {

/// Generates what one thread does with each page, for `tiles` microkernels of `height` rows.
class WordPages : KernelWriter {
 public:
  /// `most_rows` is a bound on the rows that is the same for all threads.
  WordPages(const AttentionAccess& access, const PanelWidths& widths, Dim tiles, int height, const Dim& most_rows,
            const Dim& worker);

  /// Comes first, for each row of every tile. The query's elements are `stride` apart.
  void round_query(const Dim& row, const loop::PrimExpr& query, const Dim& stride) const;

  void multiply_keys(const KeyBlock& page) const;
  /// Turns a row's products with the keys in `range` of the page into weights, and adds those to its total.
  void weigh(const KeyBlock& page, const Dim& row, const Shape& index, const KeyRange& range,
             const RowAccumulators& accumulators, const loop::PrimExpr& is_first_page) const;
  /// Follows `weigh`, in a loop of its own, so that one row's reduction across lanes overlaps the next one's.
  void round_weights(const Dim& row) const;
  /// No row sees a position of the page from `end` on.
  void add_values(const KeyBlock& page, const Dim& end, const loop::PrimExpr& accumulators) const;

 private:
  loop::PrimExpr field(const Dim& row, std::int64_t place, ElementType dtype) const;
  void interleave(const loop::PrimExpr& rows, const Dim& pitch, const Dim& pairs, std::int64_t columns) const;
  /// Multiplies each tile's `left` field by the interleaved matrix, and meanwhile prefetches `next`, one of its size.
  void multiply(std::int64_t left, const Dim& pairs, std::int64_t columns, std::int64_t width,
                const loop::PrimExpr& next,
                const std::function<void(const Dim& row, const Dim& column, const loop::PrimExpr& sums)>& use) const;
  std::int64_t padded(std::int64_t columns) const { return round_up(columns, 2 * lanes_); }

  const AttentionAccess& access_;
  PanelWidths widths_;
  Dim tiles_;
  int height_;
  std::int64_t sharing_tiles_;  ///< How many tiles share the prefetching of the next page.
  std::int64_t depth_;
  std::int64_t pitch_;          ///< Of `rows_`.
  loop::PrimExpr rows_;         ///< Each row's products, weights, scales and query, in 32-bit lanes.
  loop::PrimExpr interleaved_;  ///< The page's keys or values, with pairs along the product's depth side by side.
};

}  // namespace planish::kernels
