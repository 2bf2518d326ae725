#include "compiler/kernels/attention/narrow_operands.h"

#include "compiler/kernels/gemm/rounding.h"
#include "compiler/kernels/gemm/word_matrices.h"
#include "compiler/passes/allow_words.h"

namespace planish::kernels {

using loop::PrimExpr;

namespace {

/// Two vectors of 16-bit numbers as one of dot groups, in the bits of an f32.
PrimExpr as_pairs(const PrimExpr& first, const PrimExpr& second) {
  const int lanes = first.lanes();
  return loop::bit_cast(
      loop::shuffle({first, second}, 2 * lanes, [&](int lane) { return lane % 2 * lanes + lane / 2; }),
      {ElementType::f32, lanes});
}

}  // namespace

NarrowProducts::NarrowProducts(const AttentionAccess& access) {
  Kernel& kernel = access.kernel();
  const bool may_round = kernel.anchor()->has(passes::kTakesWordsAttr);
  scores_in_words = may_round && kernel.target().multiplies_words() && access.depth() % 2 == 0 &&
                    kernel.operand(access.keys, Kernel::Need::any_strides).strides[3] == 1;
  values_in_bf16 = may_round && kernel.options().precision == ElementType::bf16 &&
                   kernel.target().has_dot_product(ElementType::bf16) &&
                   kernel.operand(access.values, Kernel::Need::any_strides).strides[3] == 1;
}

std::string NarrowProducts::describe() const {
  return (scores_in_words ? fmt::format(", scores from {}", kInWords) : "") +
         (values_in_bf16 ? fmt::format(", {}", kValuesInBf16) : "");
}

void round_queries(Kernel& kernel, const PrimExpr& queries, std::int64_t pitch, std::int64_t depth) {
  loop::Builder& builder = kernel.builder();
  const auto place = [&](const Dim& row) { return loop::ramp(row * pitch, 1, kernel.lanes()); };
  const PrimExpr zeros = loop::literal({ElementType::f32, kernel.lanes()}, 0);
  const PrimExpr sum = builder.mutable_variable(zeros, "sum");
  const PrimExpr largest = builder.mutable_variable(zeros, "largest");
  builder.for_each("k", depth, [&](const Dim& k) {
    const PrimExpr size = builder.let(loop::abs(loop::load(queries, place(k))));
    builder.assign(sum, loop::multiply_add(size, loop::real(1 / WordLimits(depth).of_column), sum));
    builder.assign(largest, greater_magnitudes(largest, size));
  });
  const PrimExpr scale =
      builder.let(greater_magnitudes(sum, largest * loop::real(1 / WordLimits::kLargestCode)), "scale");
  const PrimExpr inverse = builder.let(factor_to_code(scale, 1), "inverse");
  const auto codes = [&](const Dim& k) {
    return rounded_codes(loop::load(queries, place(k)), inverse, ElementType::i16);
  };
  builder.for_each("pair", depth / 2, [&](const Dim& pair) {
    builder.store(queries, place(pair), as_pairs(codes(2 * pair), codes(2 * pair + 1)));
  });
  builder.store(queries, place(depth / 2), scale);
}

PrimExpr bf16_pairs(const PrimExpr& first, const PrimExpr& second) {
  return as_pairs(loop::narrow_to_bf16(first), loop::narrow_to_bf16(second));
}

}  // namespace planish::kernels
