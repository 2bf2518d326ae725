// Activations that are rounded to 8 bits, a sub-block at a time, for a product with quantised weights.
#pragma once

#include "compiler/kernels/gemm/block_layout.h"

namespace planish::kernels {

/// A record holds a sub-block's codes, then their scale, and then for each group the sum of its rounded activations,
/// which the weights' zero point or offset multiplies. Places count f32.
class ByteRecords : KernelWriter {
 public:
  static constexpr int kLargestCode = 127;
  /// If the records `bound_pairs`, two neighbouring codes add up to no more than this.
  static constexpr int kLargestPair = 128;

  ByteRecords(Kernel& kernel, const BlockLayout& layout, bool bound_pairs);

  bool have_sums() const { return layout_.type().zero_point != ZeroPoint::fixed || layout_.fixed_zero() != 0; }
  std::int64_t length() const { return sum_place(layout_.groups_in_subblock()); }
  std::int64_t scale_place(int group) const { return kDotGroupsInSubblock + std::min(group, scales_ - 1); }
  std::int64_t sum_place(int group) const { return kDotGroupsInSubblock + scales_ + group; }

  /// `activations` is a vector of a whole sub-block.
  void write(const loop::PrimExpr& activations, const loop::PrimExpr& record) const;
  /// Multiplies the activations that a record stands for by `factor`, a power of two.
  void rescale(const loop::PrimExpr& record, double factor) const;

 private:
  loop::PrimExpr round_to_codes(const loop::PrimExpr& values, const loop::PrimExpr& codes,
                                const loop::PrimExpr& place) const;

  const BlockLayout& layout_;
  bool bound_pairs_;
  /// In a record. ONNX lets activations share a scale no further than the weights do, so groups of 16 get two.
  int scales_;
};

}  // namespace planish::kernels
