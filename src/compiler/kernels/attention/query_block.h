// The inner loops of attention on a CPU, as in FlashAttention: some rows meet their keys a block at a time, and an
// online softmax rescales their accumulators whenever a higher score turns up.
#pragma once

#include "compiler/kernels/attention/key_sources.h"

namespace planish::kernels {

/// The running softmax of one row, in scratch memory: its weighted values, the total of its weights, and the highest
/// score, to which both are relative.
class RowAccumulators {
 public:
  /// The floats that one row takes.
  static Dim pitch(const AttentionAccess& access);

  /// Number `row` of those at `memory`.
  RowAccumulators(const AttentionAccess& access, const loop::PrimExpr& memory, const Dim& row);

  const loop::PrimExpr& values() const { return start_; }
  loop::PrimExpr highest() const;

  void clear() const;
  /// For a row that is still clear.
  void set_highest(const loop::PrimExpr& score) const;
  /// Makes the row relative to `higher`, which is not below the highest score so far.
  void raise(const loop::PrimExpr& higher) const;
  /// Calls `body` with a mutable vector, to which it adds weights.
  void add_to_total(const std::function<void(const loop::PrimExpr& total)>& body) const;
  /// Adds what `other` has gathered from other keys.
  void merge(const RowAccumulators& other) const;
  loop::PrimExpr divisor(const Dim& head, const KeyRange& range) const;
  /// Divides the values, and hands them to the kernel's epilogue.
  void finish(const Shape& row_index, const KeyRange& range) const;

 private:
  void for_each_sum(const std::function<void(const loop::PrimExpr& place)>& body) const;

  const AttentionAccess& access_;
  loop::Builder& builder_;
  loop::PrimExpr start_;
  Dim total_;  ///< Where the total starts.
};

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

/// One thread's way with some rows through their keys.
class QueryBlock {
 public:
  /// `accumulators` has room for `rows.most` rows.
  QueryBlock(const AttentionAccess& access, const KeySource& source, const View& queries, QueryRows rows,
             loop::PrimExpr accumulators, const Dim& worker);

  /// The positions that some row sees.
  const KeyRange& seen() const { return seen_; }
  /// Fills the accumulators from these blocks of keys.
  void attend(const KeyRange& blocks) const;
  void finish() const;

 private:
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
  Kernel& kernel_;
  loop::Builder& builder_;
  const KeySource& source_;
  const View& queries_;
  QueryRows rows_;
  loop::PrimExpr accumulators_;
  Dim sequence_;
  Dim scores_pitch_;
  loop::PrimExpr scores_;
  loop::PrimExpr ranges_;  ///< The begin and end of each row, if they may differ.
  KeyRange seen_;
};

/// Whether the weights are divided by their total before they meet the values, as a model's own nodes do it. Exact
/// code does so where it can, which takes a single block of all the keys.
bool divides_weights_first(const AttentionAccess& access);

}  // namespace planish::kernels
