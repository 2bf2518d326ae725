// Quantised weights by activations of 8 bits, for a core whose adders are idle beside its multipliers. A sub-block's
// levels for two vectors of columns are held in registers while all the rows pass.
//
// Levels of four bits are multiplied in pairs, by Winograd's inner product as in pairing.h. For two dot groups,
//
//   a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1
//
// takes two additions and one multiplication in place of two multiplications. Each sum must fit a byte, which leaves
// the codes 120 steps in place of 127. All of it is exact, so a single row does without pairs and gets the same bits.
#include <fmt/format.h>

#include "compiler/kernels/gemm/byte_arithmetic.h"
#include "compiler/kernels/gemm/held_records.h"
#include "compiler/kernels/gemm/rounding.h"
#include "compiler/kernels/gemm/tile.h"

namespace planish::kernels {
namespace {

using loop::PrimExpr;

class HeldLevelArithmetic final : public ByteArithmetic {
 public:
  HeldLevelArithmetic(Kernel& kernel, const BlockLayout& layout)
      : ByteArithmetic(kernel, layout),
        records_(kernel, layout_),
        multiplier_(kernel.target(), {ElementType::i8, ElementType::u8, ElementType::i32}),
        groups_(layout.groups_in_subblock()),
        has_fixed_zero_(layout.type().zero_point == ZeroPoint::fixed),
        height_(groups_ > 1 ? 2 : (has_fixed_zero_ && records_.are_paired() ? 4 : 3)) {}

  std::string describe() const override {
    return fmt::format("8 bits, {}x{}{}", height_, kHeldVectors * lanes_, records_.are_paired() ? ", paired" : "");
  }
  std::int64_t record_length() const override { return HeldRecords::kLength; }
  /// The records of this many rows stay in L2, and every height of a tile divides the number.
  std::int64_t most_rows() const override { return 96; }
  std::int64_t scratch_length() const override { return 0; }

  void multiply_rows(const StripPass& pass) override {
    const Dim tiles = builder_.let_index(pass.rows / height_, "tiles");
    const auto add_subblock = [&](const Subblock& weights, const PrimExpr& own, const PrimExpr& sums,
                                  const StreamPrefetch& prefetch) {
      int step = 0;
      for (int first = 0; first < vectors_; first += kHeldVectors) {
        builder_.fence();
        std::vector<HeldColumns> held;
        for (const Unpacker& vector : weights.vectors.subspan(first, kHeldVectors))
          held.push_back(
              hold(vector, weights.number, [&] { prefetch.in_step(step++, vectors_ * kDotGroupsInSubblock / 2); }));
        const auto add = [&](const Dim& row, const Dim& record, int height) {
          add_tile(held, builder_.let(loop::address(own, record * record_length()), "records"), height,
                   builder_.let(loop::address(sums, row * layout_.width() + first * lanes_), "totals"));
        };
        builder_.for_each("tile", tiles, [&](const Dim& tile) {
          // Some of a burst of prefetches are lost, and a plain tile has a load to spare for asking again.
          if (!records_.are_paired()) prefetch.next_line(tile, first / kHeldVectors, vectors_ / kHeldVectors);
          add(tile * height_, tile * height_, height_);
        });
        builder_.for_range("row", tiles * height_, pass.rows, [&](const Dim& row) { add(row, row, 1); });
        builder_.for_each("rest", count_rests({own, pass.rows}), [&](const Dim& number) {
          const Dim row = row_of_rest({own, pass.rows}, number);
          add(row, row + rows_to_rests(), 1);
        });
      }
    };
    for_each_subblock(pass, add_subblock);
  }

 private:
  static constexpr int kHeldVectors = 2;

  /// The integer sums of one row and vector, one for each group.
  using Sums = std::vector<PrimExpr>;
  using Scales = std::vector<Unpacker::Scales>;

  /// One vector of a sub-block's columns.
  struct HeldColumns {
    Scales scales;
    std::vector<PrimExpr> levels = {};  ///< Of each dot group, shifted if it is paired.
    PrimExpr term = {};                 ///< What paired levels add to a sum on their own.
  };

  /// The fields that turn a row's sums into floats.
  struct RowFactors {
    PrimExpr scale;
    PrimExpr unbias;
    PrimExpr activations;
  };

  void round_row(const PrimExpr& row, const PrimExpr& first_record, const Dim& pitch) override {
    records_.write_row(row, packed_.stretches, first_record, pitch);
  }

  void round_values(const PrimExpr& values, const PrimExpr& record) override {
    records_.write({values, values}, {record, record});
  }

  void rescale(const PrimExpr& record, double factor) override { records_.rescale(record, factor); }

  void add_term_to_row(const Subblock& weights, const PrimExpr& record, std::span<const PrimExpr> totals,
                       const StreamPrefetch& prefetch) override {
    std::vector<Sums> sums(totals.size());
    for (int group = 0; group < groups_; ++group) {
      const PrimExpr start = groups_ > 1       ? field(record, HeldRecords::kStart + group, ElementType::i32)
                             : has_fixed_zero_ ? field(record, HeldRecords::kSum, ElementType::i32)
                                               : loop::splat(HeldRecords::bias_bits(), lanes_);
      for (Sums& own : sums) own.push_back(start);
    }
    // The less arithmetic a byte takes, the further the core runs ahead, and distant prefetches then overflow its
    // queue.
    const Quantization& type = layout_.type();
    const std::int64_t distance =
        type.subscale_bits > 0 ? StreamPrefetch::kUsualDistance : 2 * StreamPrefetch::kUsualDistance / type.bits;
    const std::vector<Unpacker::DotGroupLevels> levels = weights.levels();
    for (int step = 0; step < kDotGroupsInSubblock; ++step) {
      prefetch.in_step(step, kDotGroupsInSubblock, distance);
      const PrimExpr codes = field(record, step, ElementType::i32);
      for (std::size_t i = 0; i < sums.size(); ++i) {
        PrimExpr& sum = sums[i][group_of(step)];
        sum = dot(codes, levels[i](step), sum);
      }
    }
    const RowFactors factors = factors_of(record);
    for (std::size_t i = 0; i < sums.size(); ++i)
      builder_.assign(totals[i], added(totals[i], sums[i], factors, scales_of(weights.vectors[i], weights.number)));
  }

  int group_of(int dot_group) const { return dot_group * groups_ / kDotGroupsInSubblock; }
  bool is_paired(int dot_group) const { return records_.are_paired() && dot_group >= HeldRecords::kPlainDotGroups; }

  PrimExpr field(const PrimExpr& record, std::int64_t place, ElementType dtype = ElementType::f32) const {
    return builder_.let(loop::splat(loop::load(as_pointer(record, dtype), Dim(place)), lanes_));
  }

  PrimExpr add_bytes(const PrimExpr& a, const PrimExpr& b) const {
    const loop::Type bytes{ElementType::i8, kCodesInDotGroup * lanes_};
    return loop::bit_cast(loop::bit_cast(a, bytes) + loop::bit_cast(b, bytes), a.type());
  }

  PrimExpr dot(const PrimExpr& signed_bytes, const PrimExpr& unsigned_bytes, const PrimExpr& sum) const {
    return builder_.let(multiplier_.multiply(multiplier_.instruction_for(1), signed_bytes, unsigned_bytes, sum), "sum");
  }

  Scales scales_of(const Unpacker& vector, const Dim& subblock) const {
    Scales scales(groups_);
    for (int group = 0; group < groups_; ++group) scales[group] = vector.scales(subblock, group);
    return scales;
  }

  RowFactors factors_of(const PrimExpr& record) const {
    return {field(record, HeldRecords::kScale), groups_ == 1 ? field(record, HeldRecords::kUnbias) : PrimExpr(),
            has_fixed_zero_ ? PrimExpr() : field(record, HeldRecords::kSum)};
  }

  PrimExpr added(const PrimExpr& total, const Sums& sums, const RowFactors& row, const Scales& scales) const {
    if (groups_ > 1) {
      const PrimExpr first = loop::cast(sums[0], ElementType::f32) * scales[0].of_products;
      return loop::multiply_add(loop::multiply_add(loop::cast(sums[1], ElementType::f32), scales[1].of_products, first),
                                row.scale, total);
    }
    const PrimExpr products = loop::multiply_add(loop::bit_cast(sums[0], total.type()), row.scale, row.unbias);
    const PrimExpr result = loop::multiply_add(products, scales[0].of_products, total);
    return has_fixed_zero_ ? result : loop::multiply_add(row.activations, scales[0].of_activations, result);
  }

  /// Unpacks one vector into registers, and calls `meanwhile` after each two dot groups.
  HeldColumns hold(const Unpacker& vector, const Dim& subblock, const std::function<void()>& meanwhile) const {
    HeldColumns held{scales_of(vector, subblock)};
    const Unpacker::DotGroupLevels levels_of = vector.levels(subblock);
    for (int step = 0; step < kDotGroupsInSubblock; step += 2) {
      for (int i = 0; i < 2; ++i) {
        const PrimExpr levels = levels_of(step + i);
        const PrimExpr shift = loop::splat(loop::integer_literal({ElementType::i8}, HeldRecords::kLevelShifts[i]),
                                           kCodesInDotGroup * lanes_);
        held.levels.push_back(builder_.let(loop::pinned(is_paired(step) ? add_bytes(levels, shift) : levels)));
      }
      if (is_paired(step)) {
        held.term = dot(held.levels[step], held.levels[step + 1],
                        held.term ? held.term : loop::literal({ElementType::i32, lanes_}, 0));
      }
      meanwhile();
    }
    return held;
  }

  /// Every register is in use, so fences keep LLVM from loading or adding anything early.
  void add_tile(const std::vector<HeldColumns>& held, const PrimExpr& records, int height,
                const PrimExpr& totals) const {
    const auto record = [&](int row) { return loop::address(records, Dim(row * record_length())); };
    std::vector<std::array<Sums, kHeldVectors>> sums(height);
    for (int step = 0; step < kDotGroupsInSubblock; step += 2) {
      for (int row = 0; row < height && step % (kDotGroupsInSubblock / groups_) == 0; ++row) {
        const PrimExpr start = field(record(row), HeldRecords::kStart + group_of(step), ElementType::i32);
        for (int i = 0; i < kHeldVectors; ++i)
          sums[row][i].push_back(held[i].term ? builder_.let(start - held[i].term) : start);
        builder_.fence({sums[row][0].back(), sums[row][1].back()});
      }
      for (int row = 0; row < height; ++row) {
        const PrimExpr a0 = field(record(row), step, ElementType::i32);
        const PrimExpr a1 = field(record(row), step + 1, ElementType::i32);
        for (int i = 0; i < kHeldVectors; ++i) {
          const PrimExpr& b0 = held[i].levels[step];
          const PrimExpr& b1 = held[i].levels[step + 1];
          PrimExpr& sum = sums[row][i].back();
          sum = is_paired(step) ? dot(add_bytes(a1, b0), add_bytes(a0, b1), sum) : dot(a1, b1, dot(a0, b0, sum));
          builder_.fence({sum});
        }
      }
    }
    for (int row = 0; row < height; ++row) {
      const RowFactors factors = factors_of(record(row));
      for (int i = 0; i < kHeldVectors; ++i) {
        const PrimExpr place = loop::ramp(Dim(row * layout_.width() + std::int64_t{i} * lanes_), 1, lanes_);
        builder_.store(totals, place, added(loop::load(totals, place), sums[row][i], factors, held[i].scales));
      }
      builder_.fence();
    }
  }

  HeldRecords records_;
  Multiplier multiplier_;
  int groups_;  ///< In a sub-block.
  bool has_fixed_zero_;
  int height_;  ///< Of a tile, as measured among those that fit the registers.
};

}  // namespace

bool suits_held_levels(const Kernel& kernel, graph::Value weights) {
  if (!pairs_integers(kernel.target())) return false;
  const Quantization& type = *quantization_of(weights.dtype());
  return type.group >= kSubblockLength || (type.scales_in_block() == 1 && type.zero_point == ZeroPoint::fixed);
}

std::unique_ptr<BlockArithmetic> held_level_arithmetic(Kernel& kernel, graph::Value weights) {
  return std::make_unique<HeldLevelArithmetic>(kernel, BlockLayout(kernel.options().packing_target(), weights));
}

}  // namespace planish::kernels
