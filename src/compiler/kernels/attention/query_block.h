// The inner loops of attention on a CPU, as in FlashAttention: some rows meet their keys a block at a time.
#pragma once

#include "compiler/kernels/attention/word_pages.h"

namespace planish::kernels {

/// Consecutive rows of one KV head and one sequence.
struct QueryRows {
  Dim batch;
  Dim kv_head;
  Dim first;
  Dim count;
  Dim most;           ///< A bound on `count` that is the same for all threads, and a multiple of `height`.
  int height;         ///< Of the microkernel.
  bool is_one_query;  ///< Then the rows see the same keys, and mostly wait for memory.
};

/// Generates the code with which one thread takes some rows through their keys.
class QueryBlock : KernelWriter {
 public:
  /// `accumulators` has room for `rows.most` rows.
  QueryBlock(const AttentionAccess& access, const KeySource& source, const View& queries, QueryRows rows,
             loop::PrimExpr accumulators, const Dim& worker);

  /// The positions that some row sees.
  const KeyRange& seen() const { return seen_; }
  /// Fills the accumulators from these blocks of keys.
  void attend(const KeyRange& blocks) const;
  /// The same, a segment at a time. `spare` has as much room as the accumulators.
  void attend_in_segments(const KeyRange& blocks, const loop::PrimExpr& spare) const;
  void finish() const;

 private:
  /// Block `number` among `blocks`. A page also says what to prefetch.
  KeyBlock block_at(const Dim& number, const KeyRange& blocks) const;
  Dim tiles() const { return ceil_div(rows_.count, rows_.height); }
  Shape index_of(const Dim& row) const;
  KeyRange range_of(const Dim& row) const;
  KeyRange within(const KeyBlock& block, const KeyRange& range) const;
  loop::PrimExpr scores_of(const Dim& row) const { return loop::address(scores_, row * scores_pitch_); }
  std::vector<loop::PrimExpr> queries_of(const Dim& tile) const;
  Lookahead share_of(const loop::PrimExpr& next, const Dim& length, std::int64_t panel_width, const Dim& panel,
                     const Dim& tile, const Dim& steps) const;

  void multiply_key_panels(const KeyBlock& block) const;
  void multiply_key_rows(const KeyBlock& block) const;
  void find_highest_score(const KeyBlock& block, const Dim& row, const loop::PrimExpr& is_first_block) const;
  void exponentiate(const KeyBlock& block, const Dim& row) const;
  void add_values(const KeyBlock& block) const;
  void add_panel(const Panel& panel, const Dim& column, const Dim& first_row, int height, const KeyRange& range,
                 const Lookahead& ahead) const;

  const AttentionAccess& access_;
  const KeySource& source_;
  const View& queries_;
  QueryRows rows_;
  loop::PrimExpr accumulators_;
  Dim sequence_;
  Dim scores_pitch_;
  loop::PrimExpr scores_;
  loop::PrimExpr ranges_;  ///< The begin and end of each row, if they may differ.
  KeyRange seen_;
  std::optional<WordPages> words_;
};

}  // namespace planish::kernels
