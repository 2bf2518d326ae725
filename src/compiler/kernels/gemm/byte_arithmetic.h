// What the arithmetics with activations of 8 bits share: a second term for sub-blocks that hold an outlier.
//
// An outlier makes the steps of its sub-block coarse, and a few such sub-blocks cause most of a product's error. What
// rounding leaves of one, its rest, is rounded again into a record of its own, which is added right after the first.
// Whether that happens depends on the row alone, so its bits do not depend on the other rows.
#pragma once

#include "compiler/kernels/gemm/subblock_arithmetic.h"

namespace planish::kernels {

/// A vector of one sub-block of `row`, for a caller that goes through the rows in order.
loop::PrimExpr read_activations(loop::Builder& builder, const loop::PrimExpr& row, const Dim& subblock);

/// A record starts with its codes, which its one or two scales follow.
class ByteArithmetic : public SubblockArithmetic {
 public:
  loop::PrimExpr allocate_records(const Dim& count) final;
  void write_records(const loop::PrimExpr& row, const StripRecords& strip, const Dim& number) final;
  void copy_records(const loop::PrimExpr& lone, const StripRecords& strip, const Dim& number) final;
  void finish_records(const StripRecords& strip) final;
  loop::PrimExpr result_of(const loop::PrimExpr& totals, const StripRecords& strip, const Dim& number) final;
  void add_to_row(const Subblock& weights, const loop::PrimExpr& record, std::span<const loop::PrimExpr> totals,
                  std::span<const StreamPrefetch> prefetches) final;

 protected:
  using SubblockArithmetic::SubblockArithmetic;

  /// How many of one sub-block's `records` have a rest, and the row of each.
  Dim count_rests(const StripRecords& records) const;
  Dim row_of_rest(const StripRecords& records, const Dim& number) const;
  /// How many rows further on than its record a rest lies.
  const Dim& rows_to_rests() const { return rows_to_rests_; }

 private:
  /// Rounds each sub-block of `row` into a record. Those lie `pitch` apart.
  virtual void round_row(const loop::PrimExpr& row, const loop::PrimExpr& first_record, const Dim& pitch) = 0;
  /// The same for a vector with one sub-block's values.
  virtual void round_values(const loop::PrimExpr& values, const loop::PrimExpr& record) = 0;
  /// Multiplies the activations that a record stands for by `factor`, a power of two.
  virtual void rescale(const loop::PrimExpr& record, double factor) = 0;
  virtual void add_term_to_row(const Subblock& weights, const loop::PrimExpr& record,
                               std::span<const loop::PrimExpr> totals, const StreamPrefetch& prefetch) = 0;

  loop::PrimExpr marks_of(const loop::PrimExpr& records) const;
  loop::PrimExpr gain_of_row(const StripRecords& strip, const Dim& number) const;
  void shrink_huge_row(const StripRecords& strip, const Dim& number, const loop::PrimExpr& largest);
  loop::PrimExpr largest_scale(const loop::PrimExpr& record) const;
  loop::PrimExpr rest_of(const loop::PrimExpr& activations, const loop::PrimExpr& record) const;

  Dim rows_to_rests_;
};

}  // namespace planish::kernels
