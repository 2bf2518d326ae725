// Quantised weights by activations that are rounded to 8 bits. The microkernel sums each group's products as integers,
// and the scales of both sides are applied to that sum.
#include <fmt/format.h>

#include "base/error.h"
#include "compiler/kernels/gemm/rounding.h"
#include "compiler/kernels/gemm/subblock_arithmetic.h"
#include "compiler/kernels/gemm/tile.h"
#include "ir/graph/stored_weights.h"

namespace planish::kernels {
namespace {

using loop::PrimExpr;

constexpr int kLargestCode = 127;
/// Where pairs of products could overflow, two neighbouring codes are rounded so that they add up to no more than this.
constexpr int kLargestPair = 128;
/// A sub-block holds an outlier if its largest activation is this many times that of the row's usual one.
constexpr double kOutlierRatio = 2;

PrimExpr vector_at(const Dim& first, int lanes) { return loop::ramp(first, 1, lanes); }

class ByteArithmetic final : public SubblockArithmetic {
 public:
  ByteArithmetic(Kernel& kernel, const BlockLayout& layout)
      : SubblockArithmetic(kernel, layout),
        unpacks_to_registers_(kDotGroupsInSubblock * vectors_ * 2 <= kernel_.target().vector_registers),
        height_(height_of_tile()),
        refines_(ops::stored_weights_of(*kernel.anchor()).fears_outliers),
        scales_(layout.type().scales_in_block()),
        format_{ElementType::i8,
                multiplies_signed_bytes(kernel.options().packing_target()) ? ElementType::i8 : ElementType::u8,
                ElementType::i32, 2 * kLargestCode * layout.largest_level()},
        bounds_pairs_(Multiplier(kernel_.target(), format_).splits_pairs()) {
    PLANISH_CHECK(suits_byte_products(layout.type()));
    if (bounds_pairs_) format_.largest_pair = kLargestPair * layout.largest_level();
  }

  std::string describe() const override { return fmt::format("8 bits, {}x{}", height_, tile_width()); }
  std::int64_t record_length() const override { return term_length() * (refines_ ? 2 : 1); }
  std::int64_t row_multiple() const override { return 2; }
  /// The records of this many stay in L2, and three such strips hold 256 rows.
  std::int64_t most_rows() const override { return vectors_ > 2 ? 90 : 64; }
  std::int64_t scratch_length() const override {
    return (kDotGroupsInSubblock + 2 * layout_.groups_in_subblock()) * tile_width();
  }

  void write_records(const PrimExpr& row, const PrimExpr& first_record, const Dim& rows) override {
    const PrimExpr usual = refines_ ? usual_size(row) : PrimExpr();
    for_each_record(row, first_record, rows, [&](const PrimExpr& activations, const PrimExpr& record) {
      const auto values_at = [&](const PrimExpr& place) { return loop::load(activations, place); };
      write_term(record, [&](int, const PrimExpr& place) { return values_at(place); });
      if (!refines_) return;
      const PrimExpr largest = greatest_magnitude(loop::abs(values_at(vector_at(0, kSubblockLength))));
      const PrimExpr has_outlier = builder_.let(loop::less(usual * loop::real(kOutlierRatio), largest));
      write_term(rest_of(record), [&](int group, const PrimExpr& place) {
        const PrimExpr codes = loop::cast(loop::load(as_pointer(record, ElementType::i8), place), ElementType::f32);
        const PrimExpr rest = loop::multiply_add(codes, -loop::load(record, Dim(scale_place(group))), values_at(place));
        return loop::select(has_outlier, rest, loop::real(0));
      });
    });
  }

  void add_to_row(const Subblock& weights, const PrimExpr& record, std::span<const PrimExpr> totals) override {
    builder_.fence();
    multiply_terms(in_place(weights), {record},
                   [&](int, int vector, const auto& add) { builder_.assign(totals[vector], add(totals[vector])); });
  }

  void add_to_rows(const Subblock& weights, const PrimExpr& records, const Dim& rows, const PrimExpr& totals,
                   const PrimExpr& scratch) override {
    const Operands operands = unpacked(in_place(weights), scratch);
    const auto add_tile = [&](const Dim& first_row, int height) {
      std::vector<PrimExpr> left(height);
      for (int row = 0; row < height; ++row) left[row] = loop::address(records, (first_row + row) * record_length());
      multiply_terms(operands, left, [&](int row, int vector, const auto& add) {
        const PrimExpr place = vector_at((first_row + row) * layout_.width() + Dim(vector) * lanes_, lanes_);
        builder_.store(totals, place, add(loop::load(totals, place)));
      });
    };
    const Dim filled = builder_.let_index(round_up(rows, row_multiple()), "rows");
    builder_.for_each("tile", filled / height_, [&](const Dim& tile) { add_tile(tile * height_, height_); });
    builder_.for_each("pair", filled % height_ / 2 * (height_ > 2 ? 1 : 0),
                      [&](const Dim& pair) { add_tile(filled / height_ * height_ + 2 * pair, 2); });
  }

 private:
  /// What multiplies the sum of a group's products, and what multiplies the sum of its activations unless the zero
  /// point is fixed.
  struct GroupScales {
    PrimExpr of_products;
    PrimExpr of_activations;
  };

  /// How to get the right operand of one panel's sub-block, a vector at a time.
  struct Operands {
    std::function<PrimExpr(int vector, int dot_group)> levels;
    std::function<GroupScales(int vector, int group)> scales;
    int interleave = 1;  ///< Of the dot groups, as the microkernel's instruction wants them.
  };

  /// Applies `add` to the total of one row and vector.
  using Update = std::function<void(int row, int vector, const std::function<PrimExpr(const PrimExpr&)>& add)>;

  int height_of_tile() const {
    if (unpacks_to_registers_) return 2;
    // Without a dot product instruction, each sum takes a second register for its pairs.
    return (vectors_ > 2 && kernel_.target().has_dot_product(ElementType::i8) ? 24 : 8) / vectors_;
  }
  bool has_fixed_zero() const { return layout_.type().zero_point == ZeroPoint::fixed; }
  bool has_sums() const { return !has_fixed_zero() || layout_.fixed_zero() != 0; }
  /// A term holds a sub-block's codes, then their scale, and then for each group the sum of its rounded activations,
  /// which the weights' zero point or offset multiplies.
  std::int64_t scale_place(int group) const { return kDotGroupsInSubblock + std::min(group, scales_ - 1); }
  std::int64_t sum_place(int group) const { return kDotGroupsInSubblock + scales_ + group; }
  std::int64_t term_length() const { return sum_place(layout_.groups_in_subblock()); }
  PrimExpr rest_of(const PrimExpr& record) const { return loop::address(record, Dim(term_length())); }

  /// About the geometric mean of the sub-blocks' largest activations, since a float's bits are about its logarithm.
  PrimExpr usual_size(const PrimExpr& row) {
    const PrimExpr sum = builder_.mutable_variable(Dim(0), "bits");
    builder_.for_each("subblock", packed_.stretches, [&](const Dim& subblock) {
      const PrimExpr sizes = loop::abs(loop::load(row, vector_at(subblock * kSubblockLength, kSubblockLength)));
      builder_.assign(
          sum, sum + loop::cast(loop::bit_cast(greatest_magnitude(sizes), {ElementType::i32}), ElementType::i64));
    });
    return builder_.let(loop::bit_cast(loop::cast(sum / Dim(packed_.stretches), ElementType::i32), {ElementType::f32}));
  }

  void write_term(const PrimExpr& term, const std::function<PrimExpr(int group, const PrimExpr& place)>& values_at) {
    const PrimExpr codes = as_pointer(term, ElementType::i8);
    const int length = layout_.group_length();
    PrimExpr scale;
    for (int group = 0; group < layout_.groups_in_subblock(); ++group) {
      const Dim first = Dim(group) * length;
      if (group < scales_) {
        const PrimExpr place = vector_at(first, kSubblockLength / scales_);
        scale = round_to_codes(builder_.let(values_at(group, place)), codes, place);
        builder_.store(term, Dim(scale_place(group)), scale);
      }
      if (!has_sums()) continue;
      const PrimExpr sum =
          loop::horizontal_add(loop::cast(loop::load(codes, vector_at(first, length)), ElementType::i16));
      const PrimExpr factor = loop::real(has_fixed_zero() ? -layout_.fixed_zero() : 1);
      builder_.store(term, Dim(sum_place(group)), loop::cast(sum, ElementType::f32) * factor * scale);
    }
  }

  /// Stores the codes of `values`, and returns their scale.
  PrimExpr round_to_codes(const PrimExpr& values, const PrimExpr& codes, const PrimExpr& place) {
    PrimExpr reach = loop::abs(values);
    if (bounds_pairs_) {
      // Rounding may add one to a pair.
      const PrimExpr pairs = loop::abs(values + loop::swap_pairs(values));
      reach = loop::select(loop::less(reach, pairs), pairs, reach);
    }
    const PrimExpr largest = builder_.let(greatest_magnitude(reach));
    builder_.store(codes, place, rounded_codes(values, factor_to_code(largest, kLargestCode), ElementType::i8));
    return builder_.let(largest * loop::real(1.0 / kLargestCode));
  }

  /// Operands that are unpacked where they are used.
  Operands in_place(const Subblock& weights) const {
    return {[=](int vector, int dot_group) { return weights.vectors[vector].levels(weights.number, dot_group); },
            [=, this](int vector, int group) {
              const Unpacker::Factors by = weights.vectors[vector].factors(weights.number, group);
              if (by.offset || has_fixed_zero()) return GroupScales{by.scale, by.offset};
              return GroupScales{by.scale, builder_.let(-by.zero * by.scale, "offset")};
            }};
  }

  /// Unpacks all of `packed` now: into registers if there are enough, and otherwise into `scratch`.
  Operands unpacked(const Operands& packed, const PrimExpr& scratch) {
    std::int64_t used = 0;
    const auto hold = [&](const PrimExpr& value) {
      if (unpacks_to_registers_ || !value) return value;
      const PrimExpr pointer = as_pointer(scratch, value.type().element);
      const PrimExpr place = vector_at(used++ * lanes_, lanes_);
      builder_.store(pointer, place, value);
      return loop::load(pointer, place);
    };
    const int interleave =
        fastest_interleave(kernel_.target(), format_, height_, layout_.group_length() / kCodesInDotGroup);
    // Whole bytes need no unpacking, and a copy would be no faster to load.
    const bool copies_levels = unpacks_to_registers_ || interleave > 1 || layout_.type().bits < 8;
    std::vector<std::vector<PrimExpr>> levels(vectors_);
    std::vector<std::vector<GroupScales>> scales(vectors_);
    for (int vector = 0; vector < vectors_; ++vector) {
      for (int first = 0; copies_levels && first < kDotGroupsInSubblock; first += interleave) {
        std::vector<PrimExpr> neighbours(interleave);
        for (int i = 0; i < interleave; ++i) neighbours[i] = packed.levels(vector, first + i);
        for (const PrimExpr& each : interleaved(neighbours)) levels[vector].push_back(hold(builder_.let(each)));
      }
      for (int group = 0; group < layout_.groups_in_subblock(); ++group) {
        const GroupScales each = packed.scales(vector, group);
        scales[vector].push_back({hold(each.of_products), hold(each.of_activations)});
      }
    }
    const auto once = [this](const PrimExpr& value) { return value ? builder_.let(value) : value; };
    return {[=](int vector, int dot_group) {
              return copies_levels ? once(levels[vector][dot_group]) : packed.levels(vector, dot_group);
            },
            [=](int vector, int group) {
              return GroupScales{once(scales[vector][group].of_products), once(scales[vector][group].of_activations)};
            },
            interleave};
  }

  /// For each record and vector in turn, the sum of a group's products.
  std::vector<PrimExpr> integer_sums(const Operands& operands, const std::vector<PrimExpr>& records, int group) {
    const int count = layout_.group_length() / kCodesInDotGroup;
    ProductFormat format = format_;
    format.interleave = operands.interleave;
    Tile tile(kernel_, static_cast<int>(records.size()), tile_width(), format);
    for (int first = group * count; first < (group + 1) * count; first += operands.interleave) {
      if (records.size() > 1) builder_.fence();
      std::vector<PrimExpr> levels(static_cast<std::size_t>(vectors_) * operands.interleave);
      for (int i = 0; i < std::ssize(levels); ++i)
        levels[i] = operands.levels(i / operands.interleave, first + i % operands.interleave);
      tile.step(records, first, levels);
      if (2 * std::ssize(records) * vectors_ > kernel_.target().vector_registers) tile.settle();
    }
    std::vector<PrimExpr> sums;
    tile.drain([&](int, std::int64_t, const PrimExpr& values, const Lanes&) { sums.push_back(values); });
    return sums;
  }

  void multiply(const Operands& operands, const std::vector<PrimExpr>& records, const Update& update) {
    for (int group = 0; group < layout_.groups_in_subblock(); ++group) {
      const std::vector<PrimExpr> sums = integer_sums(operands, records, group);
      std::vector<GroupScales> scales(vectors_);
      for (int vector = 0; vector < vectors_; ++vector) scales[vector] = operands.scales(vector, group);
      for (int row = 0; row < std::ssize(records); ++row) {
        const auto field = [&](std::int64_t place) {
          return builder_.let(loop::splat(loop::load(records[row], Dim(place)), lanes_));
        };
        const PrimExpr scale = field(scale_place(group));
        const PrimExpr sum = has_sums() ? field(sum_place(group)) : PrimExpr();
        for (int vector = 0; vector < vectors_; ++vector) {
          const PrimExpr products = loop::cast(sums[row * vectors_ + vector], ElementType::f32);
          const GroupScales& by = scales[vector];
          update(row, vector, [&](const PrimExpr& total) {
            if (by.of_activations)
              return loop::multiply_add(products * scale, by.of_products,
                                        loop::multiply_add(sum, by.of_activations, total));
            return loop::multiply_add(sum ? loop::multiply_add(products, scale, sum) : products * scale, by.of_products,
                                      total);
          });
        }
      }
    }
  }

  /// A second term of zeros changes no bit of a total, so it does not matter which rows share a tile.
  void multiply_terms(const Operands& operands, std::vector<PrimExpr> records, const Update& update) {
    multiply(operands, records, update);
    if (!refines_) return;
    PrimExpr bits = loop::integer_literal({ElementType::i32}, 0);
    for (PrimExpr& record : records) {
      record = rest_of(record);
      for (int group = 0; group < scales_; ++group)
        bits = bits | loop::load(as_pointer(record, ElementType::i32), Dim(scale_place(group)));
    }
    builder_.branch(loop::logical_not(loop::equal(bits, loop::integer_literal(bits.type(), 0))), [&] {
      builder_.fence();  // LLVM would hold the first term's unpacked weights, in memory, for this rare case.
      multiply(operands, records, update);
    });
  }

  bool unpacks_to_registers_;
  int height_;
  /// A record has a second term, with what rounding left of a sub-block that holds an outlier, and otherwise zeros.
  bool refines_;
  /// In a record. ONNX lets activations share a scale no further than the weights do, so groups of 16 get two.
  int scales_;
  ProductFormat format_;  ///< Codes on the left, levels on the right.
  bool bounds_pairs_;
};

}  // namespace

std::unique_ptr<BlockArithmetic> byte_arithmetic(Kernel& kernel, graph::Value weights) {
  return std::make_unique<ByteArithmetic>(kernel, BlockLayout(kernel.options().packing_target(), weights));
}

}  // namespace planish::kernels
