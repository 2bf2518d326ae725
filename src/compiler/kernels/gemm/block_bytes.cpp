// Quantised weights by activations that are rounded to 8 bits. The microkernel sums each group's products as integers,
// and the scales of both sides are applied to that sum.
#include <fmt/format.h>

#include "base/error.h"
#include "compiler/kernels/gemm/byte_arithmetic.h"
#include "compiler/kernels/gemm/byte_records.h"
#include "compiler/kernels/gemm/rounding.h"
#include "compiler/kernels/gemm/tile.h"

namespace planish::kernels {
namespace {

using loop::PrimExpr;

PrimExpr vector_at(const Dim& first, int lanes) { return loop::ramp(first, 1, lanes); }

class TiledByteArithmetic final : public ByteArithmetic {
 public:
  TiledByteArithmetic(Kernel& kernel, const BlockLayout& layout)
      : ByteArithmetic(kernel, layout),
        unpacks_to_registers_(kDotGroupsInSubblock * vectors_ * 2 <= kernel_.target().vector_registers),
        has_tall_tiles_(vectors_ > 2 && kernel_.target().has_dot_product(ElementType::i8)),
        height_(unpacks_to_registers_ ? 2 : (has_tall_tiles_ ? 16 : 8) / vectors_),
        format_{ElementType::i8,
                multiplies_signed_bytes(kernel.options().packing_target()) ? ElementType::i8 : ElementType::u8,
                ElementType::i32, 2 * ByteRecords::kLargestCode * layout.largest_level()},
        records_(kernel, layout_, splits_pairs()) {
    PLANISH_CHECK(suits_byte_products(layout.type()));
    if (splits_pairs()) format_.largest_pair = ByteRecords::kLargestPair * layout.largest_level();
  }

  std::string describe() const override {
    return fmt::format("8 bits, {}x{}", has_tall_tiles_ ? kTall : height_, tile_width());
  }
  std::int64_t record_length() const override { return records_.length(); }
  std::int64_t row_multiple() const override { return has_tall_tiles_ ? kTall : 2; }
  /// The records of this many stay in L2, and three such strips hold 256 rows.
  std::int64_t most_rows() const override { return vectors_ > 2 ? 90 : 64; }
  std::int64_t scratch_length() const override {
    return (kDotGroupsInSubblock + 2 * layout_.groups_in_subblock()) * tile_width();
  }

  void multiply_rows(const StripPass& pass) override {
    // Few rows wait for memory as well. Their prefetches are spread over the tiles, since a burst would stall, and
    // where registers allow, each tile unpacks nibbles for itself, which takes fewer loads and stores than a copy.
    const auto few = [&] {
      const bool copies_levels = !has_tall_tiles_ || layout_.type().bits != 4 || !layout_.type().codebook.empty();
      const Dim filled = builder_.let_index(round_up(pass.rows, 2), "rows");
      const Dim tiles = builder_.let_index(max(ceil_div(filled, height_), 1), "tiles");
      for_each_subblock(pass, [&](const Subblock& weights, const PrimExpr& own, const PrimExpr& sums,
                                  const StreamPrefetch& prefetch) {
        if (!has_tall_tiles_) prefetch.at_once();
        const Operands operands = unpacked(in_place(weights), pass.scratch, copies_levels);
        const auto add = [&](const Dim& tile, int height) {
          add_tile(operands, own, tile * height_, height, sums,
                   has_tall_tiles_ ? Meanwhile(prefetch.part(tile, tiles)) : std::nullopt);
        };
        builder_.for_each("tile", filled / height_, [&](const Dim& tile) { add(tile, height_); });
        if (height_ > 2) builder_.branch(loop::less(Dim(0), filled % height_), [&] { add(filled / height_, 2); });
        add_rests(operands, {own, pass.rows}, sums);
      });
    };
    const auto many = [&] {
      for_each_subblock(pass, [&](const Subblock& weights, const PrimExpr& own, const PrimExpr& sums,
                                  const StreamPrefetch& prefetch) {
        prefetch.at_once();
        const Operands operands = unpacked(in_place(weights), pass.scratch, true);
        builder_.for_each("tile", ceil_div(pass.rows, kTall),
                          [&](const Dim& tile) { add_tile(operands, own, tile * kTall, kTall, sums, std::nullopt); });
        add_rests(operands, {own, pass.rows}, sums);
      });
    };
    builder_.branch(has_tall_tiles_ ? loop::less(Dim(kMostFewRows), pass.rows) : loop::boolean(false), many, few);
  }

 private:
  static constexpr int kTall = 6;
  static constexpr int kMostFewRows = 20;

  using GroupScales = Unpacker::Scales;

  /// How to get the right operand of one panel's sub-block, a vector at a time.
  struct Operands {
    std::function<PrimExpr(int vector, int dot_group)> levels;
    std::function<GroupScales(int vector, int group)> scales;
    int interleave = 1;      ///< Of the dot groups, as the microkernel's instruction wants them.
    int sharing_a_load = 1;  ///< How many consecutive dot groups come from one load.
  };

  /// What a tile prefetches during its steps.
  using Meanwhile = std::optional<StreamPrefetch>;
  /// Applies `add` to the total of one row and vector.
  using Update = std::function<void(int row, int vector, const std::function<PrimExpr(const PrimExpr&)>& add)>;

  void round_row(const PrimExpr& row, const PrimExpr& first_record, const Dim& pitch) override {
    builder_.for_each("subblock", packed_.stretches, [&](const Dim& subblock) {
      records_.write(read_activations(builder_, row, subblock),
                     builder_.let(loop::address(first_record, subblock * pitch), "record"));
    });
  }

  void round_values(const PrimExpr& values, const PrimExpr& record) override { records_.write(values, record); }

  void rescale(const PrimExpr& record, double factor) override { records_.rescale(record, factor); }

  void add_term_to_row(const Subblock& weights, const PrimExpr& record, std::span<const PrimExpr> totals,
                       const StreamPrefetch& prefetch) override {
    multiply(in_place(weights), {record}, prefetch,
             [&](int, int vector, const auto& add) { builder_.assign(totals[vector], add(totals[vector])); });
  }

  void add_rests(const Operands& operands, const StripRecords& records, const PrimExpr& totals) {
    builder_.for_each("rest", count_rests(records), [&](const Dim& number) {
      builder_.fence();
      add_tile(operands, loop::address(records.first, rows_to_rests() * record_length()), row_of_rest(records, number),
               1, totals, std::nullopt);
    });
  }

  bool splits_pairs() const { return Multiplier(kernel_.target(), format_).splits_pairs(); }

  void add_tile(const Operands& operands, const PrimExpr& records, const Dim& first_row, int height,
                const PrimExpr& totals, const Meanwhile& prefetch) {
    std::vector<PrimExpr> left(height);
    for (int row = 0; row < height; ++row) left[row] = loop::address(records, (first_row + row) * record_length());
    multiply(operands, left, prefetch, [&](int row, int vector, const auto& add) {
      const PrimExpr place = vector_at((first_row + row) * layout_.width() + Dim(vector) * lanes_, lanes_);
      builder_.store(totals, place, add(loop::load(totals, place)));
    });
  }

  /// Operands that are unpacked where they are used.
  static Operands in_place(const Subblock& weights) {
    return {[levels = weights.levels()](int vector, int dot_group) { return levels[vector](dot_group); },
            [=](int vector, int group) { return weights.vectors[vector].scales(weights.number, group); }};
  }

  /// Unpacks all of `packed` now: into registers if there are enough, and otherwise into `scratch`. Unless it
  /// `copies_levels`, those stay where they are.
  Operands unpacked(const Operands& packed, const PrimExpr& scratch, bool copies_levels) {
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
    copies_levels = unpacks_to_registers_ || interleave > 1 || (copies_levels && layout_.type().bits < 8);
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
            interleave, copies_levels || layout_.type().bits == 8 ? 1 : 2};
  }

  /// For each record and vector in turn, the sum of a group's products.
  std::vector<PrimExpr> integer_sums(const Operands& operands, const std::vector<PrimExpr>& records, int group,
                                     const Meanwhile& prefetch) {
    const int count = layout_.group_length() / kCodesInDotGroup;
    ProductFormat format = format_;
    format.interleave = operands.interleave;
    Tile tile(kernel_, static_cast<int>(records.size()), tile_width(), format);
    for (int first = group * count; first < (group + 1) * count; first += operands.interleave) {
      if (prefetch) prefetch->in_step(first, kDotGroupsInSubblock);
      if (records.size() > 1 && first % operands.sharing_a_load == 0) builder_.fence();
      std::vector<PrimExpr> levels(static_cast<std::size_t>(vectors_) * operands.interleave);
      for (int i = 0; i < std::ssize(levels); ++i)
        levels[i] = operands.levels(i / operands.interleave, first + i % operands.interleave);
      tile.step(records, first, levels);
      if (records.size() == kTall || (records.size() > 2 && operands.sharing_a_load > 1 && first % 2 == 1))
        tile.settle();
    }
    std::vector<PrimExpr> sums;
    tile.drain([&](int, std::int64_t, const PrimExpr& values, const Lanes&) { sums.push_back(values); });
    return sums;
  }

  void multiply(const Operands& operands, const std::vector<PrimExpr>& records, const Meanwhile& prefetch,
                const Update& update) {
    for (int group = 0; group < layout_.groups_in_subblock(); ++group) {
      const std::vector<PrimExpr> sums = integer_sums(operands, records, group, prefetch);
      std::vector<GroupScales> scales(vectors_);
      for (int vector = 0; vector < vectors_; ++vector) scales[vector] = operands.scales(vector, group);
      for (int row = 0; row < std::ssize(records); ++row) {
        const auto field = [&](std::int64_t place) {
          return builder_.let(loop::splat(loop::load(records[row], Dim(place)), lanes_));
        };
        const PrimExpr scale = field(records_.scale_place(group));
        const PrimExpr sum = records_.have_sums() ? field(records_.sum_place(group)) : PrimExpr();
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

  bool unpacks_to_registers_;
  /// Without a dot product instruction, each sum takes a second register for its pairs, and tall tiles do not fit.
  bool has_tall_tiles_;
  int height_;            ///< Of the other tiles.
  ProductFormat format_;  ///< Codes on the left, levels on the right.
  ByteRecords records_;
};

}  // namespace

std::unique_ptr<BlockArithmetic> tiled_byte_arithmetic(Kernel& kernel, graph::Value weights) {
  return std::make_unique<TiledByteArithmetic>(kernel, BlockLayout(kernel.options().packing_target(), weights));
}

}  // namespace planish::kernels
