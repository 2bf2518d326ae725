#include "compiler/kernels/gemm/multiplier.h"

#include <algorithm>
#include <bit>
#include <tuple>

#include "base/error.h"
#include "ir/graph/ops.h"

namespace planish::kernels {

using loop::PrimExpr;

namespace {

/// What it takes to feed a product's operands to an instruction. The cheapest comes first.
enum class OperandFit : std::uint8_t { exact, swapped, offset, none };

OperandFit fit_of(const MultiplyInstruction& instruction, const ProductFormat& format) {
  const auto takes = [&](ElementType left, ElementType right) {
    return instruction.left == left && instruction.right == right;
  };
  if (takes(format.left, format.right)) return OperandFit::exact;
  // With one row, both registers have the same layout.
  if (takes(format.right, format.left) && instruction.m == 1) return OperandFit::swapped;
  return format.left == ElementType::u8 && takes(ElementType::i8, format.right) ? OperandFit::offset : OperandFit::none;
}

const MultiplyInstruction& fastest_for_one_row(const Target& target, const ProductFormat& format) {
  const auto rank = [&](const MultiplyInstruction* row) { return std::tuple(-row->speed, fit_of(*row, format)); };
  std::vector<const MultiplyInstruction*> rows = target.instructions(size_of(format.left));
  std::erase_if(rows, [&](const auto* row) { return row->m > 1 || fit_of(*row, format) == OperandFit::none; });
  if (rows.empty())
    throw InternalError("{} cannot multiply {} by {}", target.name, name_of(format.left), name_of(format.right));
  return *std::ranges::min(rows, {}, rank);
}

/// `one_row`, or a faster instruction for the same operand types whose number of rows is `allowed`.
template <class Allowed>
const MultiplyInstruction& fastest_like(const MultiplyInstruction& one_row, const Target& target,
                                        const ProductFormat& format, const Allowed& allowed) {
  const MultiplyInstruction* best = &one_row;
  for (const MultiplyInstruction* row : target.instructions(size_of(format.left))) {
    const bool is_like = row->left == one_row.left && row->right == one_row.right &&
                         row->accumulator == one_row.accumulator && fit_of(*row, format) != OperandFit::none;
    if (is_like && allowed(row->m) && row->speed > best->speed) best = row;
  }
  return *best;
}

/// A bf16 is the upper half of an f32, so a shift and a mask widen the two in a lane.
PrimExpr add_widened_bf16(const PrimExpr& left, const PrimExpr& right, const PrimExpr& accumulator) {
  const auto first = [&](const PrimExpr& lanes) {
    return loop::bit_cast(loop::shift_left(lanes, loop::integer_literal(lanes.type(), 16)), accumulator.type());
  };
  const auto second = [&](const PrimExpr& lanes) {
    return loop::bit_cast(lanes & loop::integer_literal(lanes.type(), ~0xffff), accumulator.type());
  };
  return loop::multiply_add(second(left), second(right), loop::multiply_add(first(left), first(right), accumulator));
}

PrimExpr add_widened_integers(const PrimExpr& left, const PrimExpr& right, const PrimExpr& accumulator, int k) {
  const ElementType wide = accumulator.type().element;
  const PrimExpr products = loop::cast(left, wide) * loop::cast(right, wide);
  PrimExpr sum;
  for (int i = 0; i < k; ++i) {
    const PrimExpr terms = loop::shuffle({products}, accumulator.lanes(), [&](int lane) { return lane * k + i; });
    sum = sum ? sum + terms : terms;
  }
  return accumulator + sum;
}

}  // namespace

ProductFormat format_of(const graph::Node& product) {
  const ElementType accumulator = product.types[0].dtype;
  if (ops::multiplies_bytes(product)) {
    const std::int64_t bits = product.has(ops::kWeightBitsAttr) ? product.get(ops::kWeightBitsAttr) : 8;
    return {ElementType::u8, ElementType::i8, accumulator, UINT8_MAX << bits};
  }
  const ElementType operands = product.inputs[0].dtype() == ElementType::bf16 ? ElementType::bf16 : accumulator;
  return {operands, operands, accumulator};
}

int fastest_interleave(const Target& target, const ProductFormat& format, std::int64_t rows,
                       std::int64_t contiguous_depth) {
  const auto allowed = [&](int m) { return m <= rows && contiguous_depth % m == 0; };
  return fastest_like(fastest_for_one_row(target, format), target, format, allowed).m;
}

std::vector<PrimExpr> interleaved(const std::vector<PrimExpr>& dot_groups) {
  const int count = static_cast<int>(dot_groups.size());
  const int lanes = dot_groups[0].lanes();
  std::vector<PrimExpr> vectors(count);
  for (int i = 0; i < count; ++i) {
    vectors[i] =
        loop::shuffle(dot_groups, lanes, [&](int lane) { return lane % count * lanes + (i * lanes + lane) / count; });
  }
  return vectors;
}

bool multiplies_signed_bytes(const Target& target) {
  return std::ranges::all_of(target.cpus(), [](const Target* cpu) {
    return std::ranges::any_of(cpu->instructions(1), [](const auto* row) {
      return row->left == ElementType::i8 && row->right == ElementType::i8;
    });
  });
}

PrimExpr apply_instruction(const MultiplyInstruction& instruction, const PrimExpr& left, const PrimExpr& right,
                           const PrimExpr& accumulator) {
  const bool is_arithmetic = instruction.intrinsic.empty();
  if (is_arithmetic && instruction.k == 1) return loop::multiply_add(left, right, accumulator);
  if (is_arithmetic && instruction.left == ElementType::bf16) return add_widened_bf16(left, right, accumulator);
  const int bytes = accumulator.lanes() * size_of(instruction.accumulator);
  const PrimExpr a = loop::bit_cast(left, {instruction.left, bytes / size_of(instruction.left)});
  const PrimExpr b = loop::bit_cast(right, {instruction.right, bytes / size_of(instruction.right)});
  if (is_arithmetic) return add_widened_integers(a, b, accumulator, instruction.k);
  std::vector<PrimExpr> arguments;
  for (const char letter : instruction.arguments)
    arguments.push_back(letter == 'a' ? a : (letter == 'b' ? b : accumulator));
  PrimExpr result = loop::intrinsic(std::string(instruction.intrinsic), accumulator.type(), arguments);
  if (instruction.accumulates()) return result;
  return instruction.left == ElementType::i16 ? loop::pinned(accumulator + result) : accumulator + result;
}

Multiplier::Multiplier(const Target& target, const ProductFormat& format)
    : one_row_(&fastest_for_one_row(target, format)),
      tallest_(&fastest_like(*one_row_, target, format, [&](int m) { return m == format.interleave; })),
      largest_pair_(format.largest_pair),
      interleave_(format.interleave),
      swaps_operands_(fit_of(*one_row_, format) == OperandFit::swapped),
      offsets_left_(fit_of(*one_row_, format) == OperandFit::offset) {}

int Multiplier::steps_before_widening() const {
  return std::max(static_cast<int>(std::bit_floor(static_cast<unsigned>(INT16_MAX / largest_pair_))), 1);
}

PrimExpr Multiplier::left_operand(const PrimExpr& left) const {
  return offsets_left_ ? left ^ loop::integer_literal(left.type(), ~0x7f7f7f7f) : left;
}

PrimExpr Multiplier::multiply(const MultiplyInstruction& instruction, const PrimExpr& left, const PrimExpr& right,
                              const PrimExpr& accumulator) const {
  return apply_instruction(instruction, swaps_operands_ ? right : left, swaps_operands_ ? left : right, accumulator);
}

int Multiplier::registers(int rows, int vectors) const {
  const int m = tallest_->m;
  const int row_groups = rows / m + rows % m + (offsets_left_ ? 1 : 0);
  // Several rows are loaded apart and then joined, while those before them are still being multiplied.
  const int operands = vectors * interleave_ + (m == 1 ? 1 : 2 * m);
  // The offset, the ones that widen pairs and the mask that splits them are constants in registers.
  int temporaries = offsets_left_ ? 1 : 0;
  if (sums_pairs()) {
    temporaries += splits_pairs() ? 5 : 2;
  } else if (!one_row_->accumulates() && one_row_->left == ElementType::bf16) {
    temporaries += operands + 1;  // Each operand is held widened too.
  } else if (!one_row_->accumulates() && !is_float(one_row_->accumulator)) {
    ++temporaries;  // Integers have no fused multiply-add.
  }
  const int registers_in_vector = std::max(size_of(one_row_->accumulator) / 4, 1);
  return (row_groups * vectors * interleave_ + operands + temporaries) * registers_in_vector;
}

double Multiplier::cost_of_rows(int rows) const {
  const int left_over = rows % tallest_->m;
  return (rows - left_over) * one_row_->speed / tallest_->speed + left_over;
}

}  // namespace planish::kernels
