// Chooses a product's rows of the table of multiply instructions, and fits its operands to them.
//
// Kernels count the depth of a product in dot groups. A dot group is what one lane of an operand holds: one f32, f64 or
// i32, or 32 bits with two bf16, two words or four bytes that are consecutive in K.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/graph/graph.h"
#include "ir/loop/expr.h"
#include "target/target.h"

namespace planish::kernels {

/// The numbers that a product multiplies, and how its right operand is laid out.
struct ProductFormat {
  ElementType left = ElementType::f32;
  ElementType right = ElementType::f32;
  ElementType accumulator = ElementType::f32;
  /// For bytes, a bound on the magnitude of the sum of two products that are neighbours in K.
  int largest_pair = 2 * UINT8_MAX * -INT8_MIN;
  /// How many consecutive dot groups of one column lie side by side: the right operand is
  /// [depth / interleave, columns, interleave]. An instruction for m rows needs m.
  int interleave = 1;

  /// The numbers in a dot group.
  int dot_group() const { return size_of(accumulator) / size_of(left); }
};

inline constexpr ProductFormat kWordFormat{ElementType::i16, ElementType::i16, ElementType::i32};

/// The format of a matmul or a convolution, not interleaved.
ProductFormat format_of(const graph::Node& product);

/// The interleave at which `target` multiplies `rows` rows fastest, among those that divide `contiguous_depth`, the
/// dot groups that lie side by side in a row of the left operand.
int fastest_interleave(const Target& target, const ProductFormat& format, std::int64_t rows,
                       std::int64_t contiguous_depth);

/// Interleaves in registers. Takes a vector of columns for each of some consecutive dot groups, and returns as many
/// vectors, which together are [columns, dot groups].
std::vector<loop::PrimExpr> interleaved(const std::vector<loop::PrimExpr>& dot_groups);

/// True if every CPU of `target` multiplies signed bytes by signed bytes. If not, one operand must be unsigned.
bool multiplies_signed_bytes(const Target& target);

/// `accumulator` plus the products that one `instruction` makes of the whole vectors `left` and `right`.
loop::PrimExpr apply_instruction(const MultiplyInstruction& instruction, const loop::PrimExpr& left,
                                 const loop::PrimExpr& right, const loop::PrimExpr& accumulator);

/// The fastest way in which a target multiplies operands of one format. Products of bytes are always exact.
class Multiplier {
 public:
  Multiplier(const Target& target, const ProductFormat& format);

  /// The instruction for the first of `rows` rows. One for several rows is used only where it has them all, since it
  /// is no faster than a dot product for fewer, and on some CPUs slower.
  const MultiplyInstruction& instruction_for(int rows) const { return rows >= tallest_->m ? *tallest_ : *one_row_; }

  /// True if unsigned bytes on the left lose 128 to suit a signed instruction. The caller makes up for that by
  /// subtracting what a row of zeros gives.
  bool offsets_left() const { return offsets_left_; }

  /// True if the instruction sums pairs of products in 16 bits, which the format's `largest_pair` would overflow. Each
  /// step then takes two instructions, so a caller that can bound its pairs should.
  bool splits_pairs() const { return sums_pairs() && largest_pair_ > INT16_MAX; }
  bool sums_pairs() const { return one_row_->accumulator == ElementType::i16; }
  /// How many results of an instruction that `sums_pairs` can be added in 16 bits. A power of two.
  int steps_before_widening() const;

  /// A vector of the left operand, offset if need be.
  loop::PrimExpr left_operand(const loop::PrimExpr& left) const;
  /// `apply_instruction`, with the operands in the order that the instruction takes.
  loop::PrimExpr multiply(const MultiplyInstruction& instruction, const loop::PrimExpr& left,
                          const loop::PrimExpr& right, const loop::PrimExpr& accumulator) const;

  /// The vector registers that a tile needs: its accumulators, one step's operands and temporaries.
  int registers(int rows, int vectors) const;
  /// The time that `rows` rows take, in units of one row's.
  double cost_of_rows(int rows) const;

 private:
  const MultiplyInstruction* one_row_;
  const MultiplyInstruction* tallest_;  ///< `one_row_` again if no instruction for several rows suits the interleave.
  int largest_pair_;
  int interleave_;
  bool swaps_operands_;
  bool offsets_left_;
};

}  // namespace planish::kernels
