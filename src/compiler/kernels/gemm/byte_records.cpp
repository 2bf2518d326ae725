#include "compiler/kernels/gemm/byte_records.h"

#include "compiler/kernels/gemm/rounding.h"
#include "compiler/kernels/vector_instructions.h"

namespace planish::kernels {

using loop::PrimExpr;

ByteRecords::ByteRecords(Kernel& kernel, const BlockLayout& layout, bool bound_pairs)
    : KernelWriter(kernel), layout_(layout), bound_pairs_(bound_pairs), scales_(layout.type().scales_in_block()) {}

void ByteRecords::write(const PrimExpr& activations, const PrimExpr& record) const {
  const PrimExpr codes = as_pointer(record, ElementType::i8);
  const int length = layout_.group_length();
  PrimExpr scale;
  for (int group = 0; group < layout_.groups_in_subblock(); ++group) {
    const Dim first = Dim(group) * length;
    if (group < scales_) {
      const PrimExpr place = loop::ramp(first, 1, kSubblockLength / scales_);
      scale = round_to_codes(builder_.let(lanes_from(activations, group * length, place.lanes())), codes, place);
      builder_.store(record, Dim(scale_place(group)), scale);
    }
    if (!have_sums()) continue;
    const PrimExpr sum =
        loop::horizontal_add(loop::cast(loop::load(codes, loop::ramp(first, 1, length)), ElementType::i16));
    const PrimExpr factor = loop::real(layout_.type().zero_point == ZeroPoint::fixed ? -layout_.fixed_zero() : 1);
    builder_.store(record, Dim(sum_place(group)), loop::cast(sum, ElementType::f32) * factor * scale);
  }
}

void ByteRecords::rescale(const PrimExpr& record, double factor) const {
  for (std::int64_t place = scale_place(0); place < length(); ++place)
    builder_.store(record, Dim(place), loop::load(record, Dim(place)) * loop::real(factor));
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
