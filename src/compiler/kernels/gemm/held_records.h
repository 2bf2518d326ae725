// Activations that are rounded to 8 bits, a sub-block at a time, for the arithmetic of block_held_levels.cpp.
#pragma once

#include "compiler/kernels/gemm/block_layout.h"

namespace planish::kernels {

/// A record holds a sub-block's codes and then four fields. Places count 32 bits.
///
/// Each integer sum starts from a field that takes out what the codes add to it on their own, so it ends up exact. With
/// one group in a sub-block, it also starts from the bits of a large float, the bias. Its bits are then those of the
/// float that is so much larger, which saves converting it.
class HeldRecords : KernelWriter {
 public:
  static constexpr std::int64_t kLength = kDotGroupsInSubblock + 4;
  static constexpr std::int64_t kScale = kDotGroupsInSubblock;
  /// i32: the start of a sum in a tile. With two groups, the second one's follows.
  static constexpr std::int64_t kStart = kScale + 1;
  /// Minus the bias times the scale, if there is one group.
  static constexpr std::int64_t kUnbias = kScale + 2;
  /// With one group and a fixed zero point, the start of a sum without pairs, as i32. With another zero point, the sum
  /// of the rounded activations, and a sum without pairs starts from `bias_bits`.
  static constexpr std::int64_t kSum = kScale + 3;

  /// A sub-block's first dot groups are multiplied plainly, since pairing all would move the bottleneck to the adders.
  static constexpr int kPlainDotGroups = 2;
  /// What the two levels of a pair gain, so that with a code added one is a signed byte and the other an unsigned one.
  static constexpr std::array kLevelShifts{-8, 120};

  HeldRecords(Kernel& kernel, const BlockLayout& layout) : KernelWriter(kernel), layout_(layout) {}

  static loop::PrimExpr bias_bits();
  /// Only levels of four bits leave room in a byte for a code.
  bool are_paired() const { return layout_.largest_level() < 16 && layout_.groups_in_subblock() == 1; }

  /// Rounds each vector of `values`, a whole sub-block, into its record. There are 2, 4 or 8.
  void write(const std::vector<loop::PrimExpr>& values, const std::vector<loop::PrimExpr>& records) const;
  /// The same for a row's `subblocks`, whose records lie `pitch` apart.
  void write_row(const loop::PrimExpr& row, std::int64_t subblocks, const loop::PrimExpr& first_record,
                 const Dim& pitch) const;
  /// Multiplies the activations that a record stands for by `factor`, a power of two.
  void rescale(const loop::PrimExpr& record, double factor) const;

 private:
  std::pair<loop::PrimExpr, loop::PrimExpr> partial_sums(const loop::PrimExpr& codes) const;
  std::vector<loop::PrimExpr> fields(loop::PrimExpr scales, const loop::PrimExpr& first,
                                     const loop::PrimExpr& second) const;

  const BlockLayout& layout_;
};

}  // namespace planish::kernels
