#include "compiler/kernels/gemm/held_records.h"

#include <bit>

#include "compiler/kernels/gemm/byte_arithmetic.h"
#include "compiler/kernels/gemm/rounding.h"
#include "compiler/kernels/vector_instructions.h"

namespace planish::kernels {

using loop::PrimExpr;

namespace {

constexpr float kSumBias = 0x1.8p23F;
constexpr int kHalf = kSubblockLength / 2;

PrimExpr as_i32(std::int64_t number) { return loop::integer_literal({ElementType::i32}, number); }

}  // namespace

PrimExpr HeldRecords::bias_bits() { return as_i32(std::bit_cast<std::int32_t>(kSumBias)); }

/// Two vectors of i32. With two groups their lanes add up to each group's codes. With one they add up to all the codes,
/// and to what those add to a paired sum through each other and through the levels' shifts.
std::pair<PrimExpr, PrimExpr> HeldRecords::partial_sums(const PrimExpr& codes) const {
  if (layout_.groups_in_subblock() == 2)
    return {loop::cast(lanes_from(codes, 0, kHalf), ElementType::i32),
            loop::cast(lanes_from(codes, kHalf, kHalf), ElementType::i32)};
  const PrimExpr words = builder_.let(loop::cast(codes, ElementType::i16), "words");
  const PrimExpr all = builder_.let(loop::add_pairs(words), "sums");
  if (!are_paired()) return {all, all};
  const auto each = [&](int number) {
    return loop::splat(loop::integer_literal({ElementType::i16}, number), kSubblockLength);
  };
  const auto role = [](int lane) {
    return lane / kCodesInDotGroup < kPlainDotGroups ? 2 : lane / kCodesInDotGroup % 2;
  };
  const PrimExpr partners = loop::shuffle({words, each(0)}, kSubblockLength, [&](int lane) {
    return role(lane) == 0 ? lane + kCodesInDotGroup : kSubblockLength;
  });
  const PrimExpr shifts = loop::shuffle({each(kLevelShifts[0]), each(kLevelShifts[1]), each(0)}, kSubblockLength,
                                        [&](int lane) { return role(lane) * kSubblockLength; });
  return {all, builder_.let(loop::add_pairs(words * (partners + shifts)), "terms")};
}

/// The bits of each field, for a batch whose `partial_sums` add up to `first` and `second`.
std::vector<PrimExpr> HeldRecords::fields(PrimExpr scales, const PrimExpr& first, const PrimExpr& second) const {
  const auto bits = [&](const PrimExpr& floats) { return loop::bit_cast(floats, first.type()); };
  const PrimExpr zero = as_i32(-layout_.fixed_zero());
  if (layout_.groups_in_subblock() == 2) return {bits(scales), first * zero, second * zero, second};
  // Without its last two bits, a scale's product with the bias is exact.
  scales = builder_.let(loop::bit_cast(bits(scales) & as_i32(~3), scales.type()), "scales");
  const PrimExpr plain_start = builder_.let(bias_bits() + first * zero, "start");
  return {
      bits(scales), are_paired() ? plain_start - second : plain_start, bits(scales * loop::real(-kSumBias)),
      layout_.type().zero_point == ZeroPoint::fixed ? plain_start : bits(loop::cast(first, ElementType::f32) * scales)};
}

void HeldRecords::write(const std::vector<PrimExpr>& values, const std::vector<PrimExpr>& records) const {
  const double largest_code = are_paired() ? kLevelShifts[1] : INT8_MAX;
  const auto count = static_cast<int>(values.size());
  std::vector<PrimExpr> sizes(count);
  for (int i = 0; i < count; ++i) {
    const PrimExpr magnitudes = builder_.let(loop::abs(values[i]));
    sizes[i] = builder_.let(greater_magnitudes(lanes_from(magnitudes, 0, kHalf), lanes_from(magnitudes, kHalf, kHalf)));
  }
  const PrimExpr largest = reduce_each(builder_, sizes, greater_magnitudes);
  const PrimExpr factors = builder_.let(factor_to_code(largest, largest_code), "factors");
  std::vector<PrimExpr> sums(2 * values.size());
  for (int i = 0; i < count; ++i) {
    const PrimExpr factor = loop::shuffle({factors}, kSubblockLength, [&](int) { return i; });
    const PrimExpr codes = builder_.let(rounded_codes(values[i], factor, ElementType::i8), "codes");
    builder_.store(as_pointer(records[i], ElementType::i8), loop::ramp(Dim(0), 1, kSubblockLength), codes);
    std::tie(sums[i], sums[count + i]) = partial_sums(codes);
  }
  const PrimExpr both = reduce_each(builder_, sums, std::plus());
  const std::vector each =
      fields(builder_.let(largest * loop::real(1 / largest_code)), builder_.let(lanes_from(both, 0, count)),
             builder_.let(lanes_from(both, count, count)));
  const PrimExpr by_record =
      builder_.let(loop::shuffle(each, 4 * count, [&](int lane) { return lane % 4 * count + lane / 4; }));
  for (int i = 0; i < count; ++i)
    builder_.store(as_pointer(records[i], ElementType::i32), loop::ramp(Dim(kScale), 1, 4),
                   lanes_from(by_record, 4 * i, 4));
}

void HeldRecords::rescale(const PrimExpr& record, double factor) const {
  const PrimExpr scale = builder_.let(loop::load(record, Dim(kScale)) * loop::real(factor), "scale");
  builder_.store(record, Dim(kScale), scale);
  if (layout_.groups_in_subblock() == 1) builder_.store(record, Dim(kUnbias), scale * loop::real(-kSumBias));
  if (layout_.type().zero_point != ZeroPoint::fixed)
    builder_.store(record, Dim(kSum), loop::load(record, Dim(kSum)) * loop::real(factor));
}

void HeldRecords::write_row(const PrimExpr& row, std::int64_t subblocks, const PrimExpr& first_record,
                            const Dim& pitch) const {
  // The sub-blocks of a batch share their reductions across lanes and their division.
  constexpr int kBatch = 8;
  builder_.for_each("batch", ceil_div(subblocks, kBatch), [&](const Dim& batch) {
    std::vector<PrimExpr> values(kBatch);
    std::vector<PrimExpr> records(kBatch);
    for (int i = 0; i < kBatch; ++i) {
      // Copies of the last sub-block fill up the last batch.
      const Dim subblock =
          subblocks % kBatch == 0 ? batch * kBatch + i : builder_.let_index(min(batch * kBatch + i, subblocks - 1));
      records[i] = builder_.let(loop::address(first_record, subblock * pitch), "record");
      values[i] = read_activations(builder_, row, subblock);
    }
    write(values, records);
  });
}

}  // namespace planish::kernels
