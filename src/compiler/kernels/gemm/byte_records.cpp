#include "compiler/kernels/gemm/byte_records.h"

#include "compiler/kernels/gemm/rounding.h"
#include "ir/graph/stored_weights.h"

namespace planish::kernels {

using loop::PrimExpr;

namespace {

/// A sub-block holds an outlier if its largest activation is this many times that of the row's usual one.
constexpr double kOutlierRatio = 2;

PrimExpr largest_in_subblock(const PrimExpr& activations, const Dim& first = 0) {
  return greatest_magnitude(loop::abs(loop::load(activations, loop::ramp(first, 1, kSubblockLength))));
}

}  // namespace

ByteRecords::ByteRecords(Kernel& kernel, const BlockLayout& layout, bool bound_pairs)
    : KernelWriter(kernel),
      layout_(layout),
      bound_pairs_(bound_pairs),
      have_rests_(ops::stored_weights_of(*kernel.anchor()).fears_outliers),
      scales_(layout.type().scales_in_block()) {}

PrimExpr ByteRecords::any_counts(const std::vector<PrimExpr>& terms) const {
  const PrimExpr zero = loop::integer_literal({ElementType::i32}, 0);
  PrimExpr bits = zero;
  for (const PrimExpr& term : terms) {
    for (int group = 0; group < scales_; ++group)
      bits = bits | loop::load(as_pointer(term, ElementType::i32), Dim(scale_place(group)));
  }
  return loop::logical_not(loop::equal(bits, zero));
}

PrimExpr ByteRecords::outlier_threshold(const PrimExpr& row, std::int64_t subblocks) const {
  if (!have_rests_) return {};
  // A float's bits are about its logarithm, so their mean is about the geometric one.
  const PrimExpr sum = builder_.mutable_variable(Dim(0), "bits");
  builder_.for_each("subblock", subblocks, [&](const Dim& subblock) {
    const PrimExpr bits = loop::bit_cast(largest_in_subblock(row, subblock * kSubblockLength), {ElementType::i32});
    builder_.assign(sum, sum + loop::cast(bits, ElementType::i64));
  });
  const PrimExpr usual = loop::bit_cast(loop::cast(sum / Dim(subblocks), ElementType::i32), {ElementType::f32});
  return builder_.let(usual * loop::real(kOutlierRatio), "threshold");
}

void ByteRecords::write(const PrimExpr& activations, const PrimExpr& record, const PrimExpr& threshold) const {
  write_term(record, [&](int /*group*/, const PrimExpr& place) { return loop::load(activations, place); });
  if (!have_rests_) return;
  const PrimExpr has_outlier = builder_.let(loop::less(threshold, largest_in_subblock(activations)));
  write_term(rest_of(record), [&](int group, const PrimExpr& place) {
    const PrimExpr codes = loop::cast(loop::load(as_pointer(record, ElementType::i8), place), ElementType::f32);
    const PrimExpr scale = loop::load(record, Dim(scale_place(group)));
    return loop::select(has_outlier, loop::multiply_add(codes, -scale, loop::load(activations, place)), loop::real(0));
  });
}

void ByteRecords::write_term(const PrimExpr& term, const ValuesAt& values_at) const {
  const PrimExpr codes = as_pointer(term, ElementType::i8);
  const int length = layout_.group_length();
  PrimExpr scale;
  for (int group = 0; group < layout_.groups_in_subblock(); ++group) {
    const Dim first = Dim(group) * length;
    if (group < scales_) {
      const PrimExpr place = loop::ramp(first, 1, kSubblockLength / scales_);
      scale = round_to_codes(builder_.let(values_at(group, place)), codes, place);
      builder_.store(term, Dim(scale_place(group)), scale);
    }
    if (!have_sums()) continue;
    const PrimExpr sum =
        loop::horizontal_add(loop::cast(loop::load(codes, loop::ramp(first, 1, length)), ElementType::i16));
    const PrimExpr factor = loop::real(layout_.type().zero_point == ZeroPoint::fixed ? -layout_.fixed_zero() : 1);
    builder_.store(term, Dim(sum_place(group)), loop::cast(sum, ElementType::f32) * factor * scale);
  }
}

/// Stores the codes of `values`, and returns their scale.
PrimExpr ByteRecords::round_to_codes(const PrimExpr& values, const PrimExpr& codes, const PrimExpr& place) const {
  PrimExpr reach = loop::abs(values);
  if (bound_pairs_) {
    // Rounding may add one to a pair.
    const PrimExpr pairs = loop::abs(values + loop::swap_pairs(values));
    reach = loop::select(loop::less(reach, pairs), pairs, reach);
  }
  const PrimExpr largest = builder_.let(greatest_magnitude(reach));
  builder_.store(codes, place, rounded_codes(values, factor_to_code(largest, kLargestCode), ElementType::i8));
  return builder_.let(largest * loop::real(1.0 / kLargestCode));
}

}  // namespace planish::kernels
