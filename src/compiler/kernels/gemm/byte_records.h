// Activations that are rounded to 8 bits, a sub-block at a time, for a product with quantised weights.
#pragma once

#include "compiler/kernels/gemm/block_layout.h"

namespace planish::kernels {

/// A record has one or two terms. A term holds a sub-block's codes, then their scale, and then for each group the sum
/// of its rounded activations, which the weights' zero point or offset multiplies. Places count f32.
class ByteRecords : KernelWriter {
 public:
  static constexpr int kLargestCode = 127;
  /// If the records `bound_pairs`, two neighbouring codes add up to no more than this.
  static constexpr int kLargestPair = 128;

  ByteRecords(Kernel& kernel, const BlockLayout& layout, bool bound_pairs);

  /// Whether there is a second term. It has what rounding left of a sub-block with an outlier, and otherwise zeros.
  bool have_rests() const { return have_rests_; }
  bool have_sums() const { return layout_.type().zero_point != ZeroPoint::fixed || layout_.fixed_zero() != 0; }
  std::int64_t length() const { return term_length() * (have_rests_ ? 2 : 1); }
  std::int64_t scale_place(int group) const { return kDotGroupsInSubblock + std::min(group, scales_ - 1); }
  std::int64_t sum_place(int group) const { return kDotGroupsInSubblock + scales_ + group; }
  loop::PrimExpr rest_of(const loop::PrimExpr& record) const { return loop::address(record, Dim(term_length())); }
  /// The condition that one of `terms` is not all zeros.
  loop::PrimExpr any_counts(const std::vector<loop::PrimExpr>& terms) const;

  /// What `write` needs to know of a whole row.
  loop::PrimExpr outlier_threshold(const loop::PrimExpr& row, std::int64_t subblocks) const;
  void write(const loop::PrimExpr& activations, const loop::PrimExpr& record, const loop::PrimExpr& threshold) const;

 private:
  using ValuesAt = std::function<loop::PrimExpr(int group, const loop::PrimExpr& place)>;

  std::int64_t term_length() const { return sum_place(layout_.groups_in_subblock()); }
  void write_term(const loop::PrimExpr& term, const ValuesAt& values_at) const;
  loop::PrimExpr round_to_codes(const loop::PrimExpr& values, const loop::PrimExpr& codes,
                                const loop::PrimExpr& place) const;

  const BlockLayout& layout_;
  bool bound_pairs_;
  bool have_rests_;
  /// In a term. ONNX lets activations share a scale no further than the weights do, so groups of 16 get two.
  int scales_;
};

}  // namespace planish::kernels
