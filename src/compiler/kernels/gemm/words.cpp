#include "compiler/kernels/gemm/words.h"

#include "ir/graph/arithmetic.h"
#include "ir/graph/ops.h"

namespace planish::kernels {

using graph::Value;
using loop::Expr;

namespace {

Expr with_bits(const Expr& words, std::int32_t mask) { return words & loop::integer_literal(words.type(), mask); }

Expr add_bf16_products(const Target& target, const Expr& left, const Expr& right, const Expr& sum) {
  if (target.has_bf16_dot) return loop::bf16_dot(left, right, sum);
  const auto first = [&](const Expr& words) {
    return loop::bit_cast(loop::shift_left(words, loop::integer_literal(words.type(), 16)), sum.type());
  };
  const auto second = [&](const Expr& words) { return loop::bit_cast(with_bits(words, ~0xffff), sum.type()); };
  return loop::multiply_add(second(left), second(right), loop::multiply_add(first(left), first(right), sum));
}

Expr add_byte_products(const Target& target, bool pairs_fit, Expr left, const Expr& right, const Expr& sum) {
  const bool is_signed = target.multiplies_signed_bytes();
  if (is_signed) left = left ^ loop::integer_literal(left.type(), ~0x7f7f7f7f);
  if (target.has_quad_products()) return (is_signed ? loop::signed_byte_dot : loop::byte_dot)(left, right, sum);
  const auto quads = [&](const Expr& words) {
    return loop::add_pairs(
        loop::pair_dot(loop::bit_cast(words, {is_signed ? DType::i8 : DType::u8, target.vector_bytes}),
                       loop::bit_cast(right, {DType::i8, target.vector_bytes})));
  };
  if (pairs_fit) return loop::pinned(sum + quads(left));
  // With every other byte cleared, a pair is one product and cannot overflow.
  constexpr std::int32_t kEvenBytes = 0x00ff00ff;
  return loop::pinned(loop::pinned(sum + quads(with_bits(left, kEvenBytes))) + quads(with_bits(left, ~kEvenBytes)));
}

}  // namespace

Factors factors_of(const graph::Node& product) {
  if (ops::multiplies_bytes(product)) return product.has(ops::kWeightBitsAttr) ? Factors::short_bytes : Factors::bytes;
  return product.inputs[0].dtype() == DType::bf16 ? Factors::bf16 : Factors::plain;
}

std::int64_t numbers_in_word(Factors factors) {
  if (factors == Factors::plain) return 1;
  return factors == Factors::bf16 ? 2 : 4;
}

Value as_words(Value weights) {
  const int axis = weights.rank() - 2;
  const int bytes = size_of(weights.dtype());
  const std::int64_t count = 4 / bytes;
  const Dim rows = ceil_div(weights.dim(axis), count);
  Shape filling(weights.rank(), 0);
  filling[axis] = rows * count - weights.dim(axis);
  weights = ops::pad(weights, Shape(weights.rank(), 0), filling, ops::scalar_like(weights, 0));
  Value words;
  for (std::int64_t i = 0; i < count; ++i) {
    const Value bits = ops::bit_cast(ops::slice(weights, axis, i, rows, count), bytes == 1 ? DType::u8 : DType::u16);
    const Value field = ops::cast(bits, DType::u32) * (1 << 8 * bytes * i);
    words = words ? words + field : field;
  }
  return ops::bit_cast(words, DType::i32);
}

Expr add_products(const Target& target, Factors factors, const Expr& left, const Expr& right, const Expr& sum) {
  if (factors == Factors::plain) return loop::multiply_add(left, right, sum);
  if (factors == Factors::bf16) return add_bf16_products(target, left, right, sum);
  return add_byte_products(target, factors == Factors::short_bytes, left, right, sum);
}

bool needs_row_of_zeros(const Target& target, Factors factors) {
  return numbers_in_word(factors) == 4 && target.multiplies_signed_bytes();
}

int other_registers(const Target& target, Factors factors, int vectors) {
  // A step holds its vectors of the right operand and one broadcast.
  int count = vectors + 1;
  if (factors == Factors::plain) return count;
  if (factors == Factors::bf16) return target.has_bf16_dot ? count : 2 * count + 1;
  if (needs_row_of_zeros(target, factors)) count += vectors + 1;
  if (target.has_quad_products()) return count;
  return count + (factors == Factors::short_bytes ? 2 : 5);
}

}  // namespace planish::kernels
