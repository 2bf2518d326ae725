// The memory of the records has three parts of one shape: the records, their rests, and the marks. A sub-block's marks
// are i32: whether each row has a rest, then how many have, and then which. The first sub-block's are followed by
// each row's gain, an f32 that its totals are multiplied by.
#include "compiler/kernels/gemm/byte_arithmetic.h"

#include <bit>

#include "compiler/kernels/evaluator.h"
#include "compiler/kernels/gemm/rounding.h"
#include "ir/graph/stored_weights.h"

namespace planish::kernels {

using loop::PrimExpr;

PrimExpr read_activations(loop::Builder& builder, const PrimExpr& row, const Dim& subblock) {
  // The weights of the kernel before have pushed many rows out to memory.
  constexpr std::int64_t kFloatsAhead = 1024;
  for (std::int64_t i = 0; i < kSubblockLength; i += kCacheLineBytes / 4)
    builder.prefetch(loop::address(row, subblock * kSubblockLength + kFloatsAhead + i), true);
  return builder.let(loop::load(row, loop::ramp(subblock * kSubblockLength, 1, kSubblockLength)), "activations");
}

PrimExpr ByteArithmetic::allocate_records(const Dim& count) {
  rows_to_rests_ = count;
  return BlockArithmetic::allocate_records(3 * count);
}

PrimExpr ByteArithmetic::marks_of(const PrimExpr& records) const {
  return as_pointer(loop::address(records, 2 * rows_to_rests_ * record_length()), ElementType::i32);
}

/// A record's largest scale as the bits of a float, which are about its logarithm.
PrimExpr ByteArithmetic::largest_scale(const PrimExpr& record) const {
  const auto scale = [&](int number) {
    return loop::load(as_pointer(record, ElementType::u32), Dim(kDotGroupsInSubblock + number));
  };
  return builder_.let(loop::cast(layout_.type().scales_in_block() == 1 ? scale(0) : loop::maximum(scale(0), scale(1)),
                                 ElementType::i64));
}

PrimExpr ByteArithmetic::rest_of(const PrimExpr& activations, const PrimExpr& record) const {
  const PrimExpr all = loop::ramp(Dim(0), 1, kSubblockLength);
  const int count = layout_.type().scales_in_block();
  const PrimExpr scales = loop::shuffle({loop::load(record, loop::ramp(Dim(kDotGroupsInSubblock), 1, count))},
                                        kSubblockLength, [&](int lane) { return lane * count / kSubblockLength; });
  const PrimExpr codes = loop::cast(loop::load(as_pointer(record, ElementType::i8), all), ElementType::f32);
  return builder_.let(loop::multiply_add(codes, -scales, loop::load(activations, all)), "rest");
}

void ByteArithmetic::write_records(const PrimExpr& row, const StripRecords& strip, const Dim& number) {
  // A sub-block holds an outlier if its scale is 2 to this power times the geometric mean of the row's.
  const int octaves = ops::stored_weights_of(*kernel_.anchor()).fears_outliers ? 1 : 2;
  const Dim pitch = builder_.let_index(strip.rows * record_length(), "pitch");
  const PrimExpr first = builder_.let(loop::address(strip.first, number * record_length()), "record");
  round_row(row, first, pitch);
  const PrimExpr sum = builder_.mutable_variable(Dim(0), "bits");
  const PrimExpr count = builder_.mutable_variable(Dim(0), "count");
  const PrimExpr largest = builder_.mutable_variable(Dim(0), "largest");
  builder_.for_each("subblock", packed_.stretches, [&](const Dim& subblock) {
    const PrimExpr bits = largest_scale(loop::address(first, subblock * pitch));
    builder_.assign(sum, sum + bits);
    builder_.assign(largest, loop::maximum(largest, bits));
    builder_.assign(count, count + loop::minimum(bits, Dim(1)));
  });
  constexpr std::int64_t kBitsOfOctave = 1 << 23;
  const PrimExpr threshold =
      builder_.let(sum / loop::maximum(count, Dim(1)) + Dim(octaves * kBitsOfOctave), "threshold");
  builder_.for_each("subblock", packed_.stretches, [&](const Dim& subblock) {
    const PrimExpr record = builder_.let(loop::address(first, subblock * pitch), "record");
    const PrimExpr has_outlier = builder_.let(loop::less(threshold, largest_scale(record)));
    builder_.store(marks_of(strip.first), subblock * pitch + number, loop::cast(has_outlier, ElementType::i32));
    builder_.branch(has_outlier, [&] {
      round_values(rest_of(loop::address(row, subblock * kSubblockLength), record),
                   builder_.let(loop::address(record, rows_to_rests_ * record_length()), "rest"));
    });
  });
  shrink_huge_row(strip, number, largest);
}

void ByteArithmetic::copy_records(const PrimExpr& lone, const StripRecords& strip, const Dim& number) {
  const Dim to_rests = rows_to_rests_ * record_length();
  builder_.for_each("subblock", packed_.stretches, [&](const Dim& subblock) {
    const PrimExpr from = builder_.let(loop::address(lone, subblock * record_length()), "record");
    const PrimExpr all = builder_.let(loop::address(strip.first, subblock * strip.rows * record_length()), "records");
    const PrimExpr to = loop::address(all, number * record_length());
    copy_record(from, to);
    const PrimExpr mark = builder_.let(loop::load(marks_of(from), Dim(0)), "mark");
    builder_.store(marks_of(all), number, mark);
    builder_.branch(loop::cast(mark, ElementType::boolean),
                    [&] { copy_record(loop::address(from, to_rests), loop::address(to, to_rests)); });
  });
  builder_.store(gain_of_row(strip, number), Dim(0), loop::load(gain_of_row({lone, 1}, 0), Dim(0)));
}

PrimExpr ByteArithmetic::gain_of_row(const StripRecords& strip, const Dim& number) const {
  return as_pointer(loop::address(marks_of(strip.first), 2 * strip.rows + 1 + number), ElementType::f32);
}

/// A huge scale times a sum, or times a sum's bias, could overflow where the result does not.
void ByteArithmetic::shrink_huge_row(const StripRecords& strip, const Dim& number, const PrimExpr& largest) {
  constexpr double kGain = 0x1p32;
  const PrimExpr is_huge = builder_.let(loop::less(Dim(std::bit_cast<std::int32_t>(0x1p100F)), largest));
  builder_.store(gain_of_row(strip, number), Dim(0), loop::select(is_huge, loop::real(kGain), loop::real(1)));
  builder_.branch(is_huge, [&] {
    builder_.for_each_index("term", {2, packed_.stretches}, [&](const Shape& term) {
      const Dim record = term[0] * rows_to_rests_ + term[1] * strip.rows + number;
      rescale(builder_.let(loop::address(strip.first, record * record_length()), "record"), 1 / kGain);
    });
  });
}

PrimExpr ByteArithmetic::result_of(const PrimExpr& totals, const StripRecords& strip, const Dim& number) {
  return builder_.let(totals * loop::load(gain_of_row(strip, number), Dim(0)));
}

void ByteArithmetic::finish_records(const StripRecords& strip) {
  builder_.for_each("subblock", packed_.stretches, [&](const Dim& subblock) {
    const PrimExpr marks =
        builder_.let(marks_of(loop::address(strip.first, subblock * strip.rows * record_length())), "marks");
    const PrimExpr count = builder_.mutable_variable(Dim(0), "count");
    builder_.for_each("row", strip.rows, [&](const Dim& row) {
      builder_.store(loop::address(marks, strip.rows + 1), count, loop::cast(row, ElementType::i32));
      builder_.assign(count, count + loop::cast(loop::load(marks, row), ElementType::i64));
    });
    builder_.store(marks, strip.rows, loop::cast(count, ElementType::i32));
  });
}

Dim ByteArithmetic::count_rests(const StripRecords& records) const {
  return as_index(builder_, loop::cast(loop::load(marks_of(records.first), records.rows), ElementType::i64));
}

Dim ByteArithmetic::row_of_rest(const StripRecords& records, const Dim& number) const {
  return as_index(builder_,
                  loop::cast(loop::load(marks_of(records.first), records.rows + 1 + number), ElementType::i64));
}

void ByteArithmetic::add_to_row(const Subblock& weights, const PrimExpr& record, std::span<const PrimExpr> totals,
                                std::span<const StreamPrefetch> prefetches) {
  const Dim rests = as_index(builder_, loop::cast(loop::load(marks_of(record), Dim(0)), ElementType::i64));
  builder_.for_each("term", rests + 1, [&](const Dim& term) {
    builder_.fence();  // LLVM would unpack the weights before the loop, and spill them.
    add_term_to_row(weights, builder_.let(loop::address(record, term * rows_to_rests_ * record_length()), "record"),
                    totals, prefetches[0]);
  });
}

}  // namespace planish::kernels
