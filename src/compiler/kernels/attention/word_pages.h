// Attention's two products on a KV cache of words. A query is rounded once, and a row's softmax weights once for each
// page, with the values' scales folded in. Keys that a row does not see get the weight 0, which is safe for integers.
#pragma once

#include "compiler/kernels/attention/key_sources.h"
#include "compiler/kernels/attention/online_softmax.h"
#include "compiler/kernels/attention/page_matrix.h"

namespace planish::kernels {

/// Returns whether blocks of rows multiply the pages in pairs, as pairing.h describes. In integers that is exact.
bool pairs_words(const AttentionAccess& access);
/// The rows of a microkernel that multiplies words in pairs.
inline constexpr int kPairedWordRows = 4;

/// Generates what one thread does with each page, for `rows` rows in microkernels of `height`.
///
/// Memory is kept busy throughout. Of the next page's keys and values, interleaving prefetches the first quarter, the
/// softmax the second, and the products the rest.
class WordPages : KernelWriter {
 public:
  /// `most_rows` is a bound on the rows that is the same for all threads.
  WordPages(const AttentionAccess& access, const PanelWidths& widths, const Dim& rows, int height, const Dim& most_rows,
            const Dim& worker);

  /// Comes first, for each row of every tile. The query's elements are `stride` apart.
  void round_query(const Dim& row, const loop::PrimExpr& query, const Dim& stride) const;

  void multiply_keys(const KeyBlock& page) const;
  /// Turns a row's products with the keys in `range` of the page into scores, and makes room for them in its softmax.
  void score(const KeyBlock& page, const Dim& row, const Shape& index, const KeyRange& range,
             const RowAccumulators& accumulators, const loop::PrimExpr& is_first_page) const;
  /// Turns those into weights, and adds them to the row's total. In a loop of its own, several rows overlap.
  void weigh(const KeyBlock& page, const Dim& row, const KeyRange& range, const RowAccumulators& accumulators) const;
  /// Rounds the weights of so many rows, which `weigh` has made.
  void round_weights(const Dim& rows) const;
  /// No row sees a position of the page from `end` on.
  void add_values(const KeyBlock& page, const Dim& end, const loop::PrimExpr& accumulators) const;

 private:
  using Combine = std::function<loop::PrimExpr(const loop::PrimExpr&, const loop::PrimExpr&)>;

  loop::PrimExpr field(const Dim& row, std::int64_t place, ElementType dtype) const;
  loop::PrimExpr of_each_row(std::int64_t place, ElementType dtype) const;
  /// Calls `body` with the lanes of a page that `range` holds, or with no expression if it holds all.
  void with_seen_lanes(const KeyRange& range, const std::function<void(const loop::PrimExpr& is_seen)>& body) const;
  /// One of the `steps` that prefetch a quarter of a page's `matrix`, in which a position has `length` words.
  void prefetch_quarter(const loop::PrimExpr& matrix, std::int64_t length, int quarter, const Dim& step,
                        std::int64_t steps) const;
  /// Combines the lanes of each row's partial result, and calls `use` with the place and the results of each batch.
  void reduce_rows(ElementType dtype, const Combine& combine,
                   const std::function<void(const loop::PrimExpr& place, const loop::PrimExpr& results)>& use) const;
  /// Multiplies each row's `left` field by `matrix`, `width` columns at a time, and meanwhile prefetches the second
  /// half of `next`.
  void multiply(std::int64_t left, std::int64_t terms, const PageMatrix& matrix, std::int64_t width,
                const loop::PrimExpr& next,
                const std::function<void(const Dim& row, const Dim& column, const loop::PrimExpr& sums)>& use) const;

  const AttentionAccess& access_;
  PanelWidths widths_;
  Dim tiles_;
  int height_;
  std::int64_t sharing_tiles_;     ///< How many tiles share the prefetching of the next page.
  std::int64_t prefetching_rows_;  ///< How many rows share it during the softmax.
  bool is_paired_;
  int batch_;               ///< How many rows find their largest weights together.
  std::int64_t most_rows_;  ///< A bound on the rows, and a multiple of the batch.
  std::int64_t depth_;
  std::int64_t pitch_;      ///< Of `rows_`.
  loop::PrimExpr rows_;     ///< Each row's products, weights and query, in 32-bit lanes.
  loop::PrimExpr numbers_;  ///< [number, row]: the scales of the rows, and their terms in paired products.
  loop::PrimExpr matrix_;   ///< The memory of a `PageMatrix`.
};

}  // namespace planish::kernels
