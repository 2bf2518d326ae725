// What the attention kernels of CPUs and GPUs share: which keys a query sees, its scores, and the end of its softmax.
#pragma once

#include <cfloat>

#include "compiler/kernels/evaluator.h"
#include "ir/graph/attention.h"

namespace planish::kernels {

/// The positions from `begin` up to before `end`.
struct KeyRange {
  Dim begin;
  Dim end;
};

/// Where an online softmax starts its highest score. The number is finite, so that a score of minus infinity less the
/// highest one is never NaN.
constexpr double kNoScore = -FLT_MAX;

/// Generates the reads of the operands of a kernel's attention node. Integers are clamped as they are read, so no
/// input can lead outside a tensor.
///
/// The query heads of a GQA group are rows of one product with their keys. So a *row* is a query and a member of the
/// group, and the rows of one KV head are numbered query * group + member.
class AttentionAccess : public ops::AttentionOperands {
 public:
  /// Where to read some of the score modifier's captured values, in place of their own memory.
  using CapturedViews = std::map<graph::Value, View>;

  explicit AttentionAccess(Kernel& kernel);

  Kernel& kernel() const { return kernel_; }
  const Dim& kv_heads() const { return keys.dim(1); }
  const Dim& depth() const { return queries.dim(3); }
  const Dim& width() const { return values.dim(3); }
  Dim rows() const { return queries.dim(2) * gqa_group(); }
  Dim sequence_count() const;
  /// True if two queries of one sequence may see different keys.
  bool ranges_vary() const { return (begin && begin.dim(1) != 1) || (end && end.dim(1) != 1); }

  /// The batch, head and query of a row.
  Shape index_of(const Dim& batch, const Dim& kv_head, const Dim& row) const;
  Dim sequence_of(const Dim& batch, const Dim& query) const;
  /// Where a sequence's keys lie among ragged keys. In other layouts each sequence has all positions.
  KeyRange keys_of(const Dim& sequence) const;
  /// The positions that a query sees, of a sequence that has `length`.
  KeyRange range_of(const Dim& batch, const Dim& query, const Dim& length) const;
  Dim page_of(const Dim& sequence, const Dim& block) const;

  /// Applies the score modifier to the `products` of a row with the keys from `position` on, one in each lane.
  loop::PrimExpr modified(const Shape& row_index, const Dim& position, const Lanes& lanes,
                          const loop::PrimExpr& products) const {
    return modified(joined(row_index, {position + lanes.lane()}), lanes, products, {});
  }
  /// The same for the products at `index` of the scores, on any axis of which the lanes may lie.
  loop::PrimExpr modified(const Shape& index, const Lanes& lanes, const loop::PrimExpr& products,
                          const CapturedViews& views) const;
  /// What a weight adds to the row's values. A NaN always counts in the row's total.
  loop::PrimExpr effective(const loop::PrimExpr& weight) const;
  /// What to divide a row's weights by, given their total relative to the highest score. The result is infinite for a
  /// row whose weights are zero by definition.
  loop::PrimExpr divisor(const Dim& head, const KeyRange& range, const loop::PrimExpr& highest,
                         loop::PrimExpr total) const;

 private:
  Kernel& kernel_;
};

}  // namespace planish::kernels
