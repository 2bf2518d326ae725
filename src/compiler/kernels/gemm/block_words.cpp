// Weights of f16 or bf16 by activations that are rounded to words. The microkernel sums each block's products as
// integers, and the scales of both sides are applied to that sum. A record holds a block's codes and then their scale.
#include <fmt/format.h>

#include "compiler/kernels/gemm/block_arithmetic.h"
#include "compiler/kernels/gemm/rounding.h"
#include "compiler/kernels/gemm/tile.h"
#include "compiler/kernels/gemm/weight_stream.h"
#include "compiler/kernels/gemm/word_layout.h"

namespace planish::kernels {
namespace {

using loop::PrimExpr;

class WordArithmetic final : public BlockArithmetic {
 public:
  WordArithmetic(Kernel& kernel, const WordLayout& layout)
      : BlockArithmetic(kernel, {layout.packed(), kWidth, layout.length(), layout.blocks()}),
        layout_(layout),
        pairs_(layout.length() / 2) {}

  std::string describe() const override { return fmt::format("16 bits, {}x{}", kHeight, tile_width()); }
  std::int64_t record_length() const override { return pairs_ + kLine; }
  /// Words take twice the memory of bytes, so a strip is longer, to read them less often.
  std::int64_t most_rows() const override { return 132; }
  std::int64_t scratch_length() const override { return 0; }

  void write_records(const PrimExpr& row, const StripRecords& strip, const Dim& number) override {
    for_each_record(row, strip, number, std::bind_front(&WordArithmetic::write_record, this));
  }

  void multiply_row(std::span<const PrimExpr> panels, const PrimExpr& records,
                    std::span<const PrimExpr> totals) override {
    builder_.for_each("block", layout_.blocks(), [&](const Dim& number) {
      const PrimExpr record = builder_.let(loop::address(records, number * record_length()), "record");
      const PrimExpr block = block_of(panels[0], number);
      multiply_tile(record, 1, codes_of(block, 0, kWidth), block, share_among(1))
          .drain([&](int, std::int64_t column, const PrimExpr& sums, const Lanes&) {
            builder_.assign(totals[column / lanes_], added(totals[column / lanes_], sums, record, block, column));
          });
    });
  }

  void multiply_rows(const StripPass& pass) override {
    const Shape tiles{builder_.let_index(max(ceil_div(pass.rows, kHeight), 1), "tiles"), kWidth / tile_width()};
    const Dim share = builder_.let_index(share_among(product(tiles)), "share");
    // A few rows outrun memory, and a CPU that then drops prefetches would find holes in the next block. There the
    // first tile prefetches just ahead of itself, so that its own loads set the pace.
    constexpr std::int64_t kMostLedRows = 10;
    constexpr std::int64_t kLeadLanes = 1024;
    const Condition is_led =
        Condition(kernel_.target().drops_prefetch_bursts) && Condition::at_most(pass.rows, kMostLedRows);
    builder_.for_each("block", layout_.blocks(), [&](const Dim& number) {
      const PrimExpr block = block_of(pass.panel, number);
      builder_.for_each_index("tile", tiles, [&](const Shape& tile) {
        // The tiles share out the prefetching of the next block, which keeps memory busy during each of them.
        const Dim number_of_tile = dot(tile, dense_strides(tiles));
        const Dim own_share = builder_.let_index(
            select(is_led, select(Condition::equal(number_of_tile, 0), share_among(1), 0), share), "share");
        const PrimExpr ahead = builder_.let(
            loop::address(block, select(is_led, kLeadLanes, layout_.block_lanes() + number_of_tile * pieces() * share)),
            "ahead");
        const Dim first_column = tile[1] * tile_width();
        with_tile_rows(builder_, tile[0], pass.rows, kHeight, [&](const Dim& first_row, int height) {
          const PrimExpr first =
              builder_.let(loop::address(pass.records, (number * pass.rows + first_row) * record_length()), "records");
          const PrimExpr kept = builder_.let(loop::address(pass.totals, first_row * kWidth + first_column), "totals");
          multiply_tile(first, height, codes_of(block, first_column, tile_width()), ahead, own_share)
              .drain([&](int row, std::int64_t column, const PrimExpr& sums, const Lanes&) {
                const PrimExpr place = loop::ramp(Dim(row * kWidth + column), 1, lanes_);
                const PrimExpr record = loop::address(first, Dim(row * record_length()));
                builder_.store(kept, place, added(loop::load(kept, place), sums, record, block, first_column + column));
              });
        });
      });
    });
  }

 private:
  static constexpr int kHeight = 6;
  static constexpr std::int64_t kWidth = WordLayout::kWidth;
  /// In 32-bit lanes.
  static constexpr std::int64_t kLine = kCacheLineBytes / 4;
  static constexpr std::int64_t kPairsAtOnce = WordLayout::kShortestBlock / 2;

  void write_record(const PrimExpr& activations, const PrimExpr& record) {
    constexpr int kAtOnce = WordLayout::kShortestBlock;
    const auto for_each_piece = [&](const std::function<void(const PrimExpr& place, const PrimExpr& values)>& body) {
      builder_.for_each("piece", layout_.length() / kAtOnce, [&](const Dim& piece) {
        const PrimExpr place = loop::ramp(piece * kAtOnce, 1, kAtOnce);
        body(place, builder_.let(loop::load(activations, place)));
      });
    };
    const PrimExpr sizes = builder_.mutable_variable(loop::literal({ElementType::f32, kAtOnce}, 0), "sizes");
    for_each_piece([&](const PrimExpr&, const PrimExpr& values) {
      builder_.assign(sizes, greater_magnitudes(sizes, loop::abs(values)));
    });
    // The norm is taken relative to the largest value, so that no square overflows or vanishes.
    const PrimExpr largest = builder_.let(greatest_magnitude(sizes));
    const PrimExpr inverse = builder_.let(factor_to_code(largest, kLargestActivationNorm));
    const PrimExpr squares = builder_.mutable_variable(loop::literal(sizes.type(), 0), "squares");
    for_each_piece([&](const PrimExpr&, const PrimExpr& values) {
      const PrimExpr relative = builder_.let(values * inverse);
      builder_.assign(squares, loop::multiply_add(relative, relative, squares));
    });
    const PrimExpr norm = loop::sqrt(loop::horizontal_add(squares)) * loop::real(1 / kLargestActivationNorm);
    const PrimExpr excess = builder_.let(loop::maximum(norm, loop::real(1)));
    const PrimExpr factor = builder_.let(inverse / excess);
    for_each_piece([&](const PrimExpr& place, const PrimExpr& values) {
      builder_.store(as_pointer(record, ElementType::i16), place, rounded_codes(values, factor, ElementType::i16));
    });
    builder_.store(record, Dim(pairs_), largest * loop::real(1 / kLargestActivationNorm) * excess);
  }

  PrimExpr block_of(const PrimExpr& panel, const Dim& number) {
    return builder_.let(loop::address(as_pointer(panel, ElementType::i32), number * layout_.block_lanes()), "block");
  }

  static Panel codes_of(const PrimExpr& block, const Dim& column, std::int64_t columns) {
    return {loop::address(block, kWidth + column), kWidth, columns, true};
  }

  std::int64_t pieces() const { return pairs_ / kPairsAtOnce; }
  /// The lanes of a block that each piece of so many tiles should prefetch.
  Dim share_among(const Dim& tiles) const { return ceil_div(ceil_div(layout_.block_lanes(), pieces()), tiles); }

  /// The sums of `height` consecutive records. Each piece prefetches its `share` of the stream from `ahead` on.
  Tile multiply_tile(const PrimExpr& records, int height, const Panel& codes, const PrimExpr& ahead, const Dim& share) {
    Tile tile(kernel_, height, codes.columns, kWordFormat);
    builder_.for_each("piece", pieces(), [&](const Dim& piece) {
      prefetch_stream(kernel_, loop::address(ahead, piece * share), 4 * share);
      std::vector<PrimExpr> left(height);
      for (int row = 0; row < height; ++row)
        left[row] = as_pointer(loop::address(records, piece * kPairsAtOnce + row * record_length()), ElementType::i16);
      // A strip's records outgrow L2, so each tile asks for those of a later one.
      const std::int64_t pace = ceil_div(height * record_length(), pieces());
      for (std::int64_t lane = 0; height == kHeight && lane < pace; lane += kLine)
        builder_.prefetch(loop::address(records, 2 * kHeight * record_length() + piece * pace + lane));
      tile.accumulate(left, {{kPairsAtOnce}, {2}}, codes.advanced(piece * kPairsAtOnce), {});
    });
    return tile;
  }

  PrimExpr added(const PrimExpr& total, const PrimExpr& sums, const PrimExpr& record, const PrimExpr& block,
                 const Dim& column) const {
    const PrimExpr scales = loop::load(as_pointer(block, ElementType::f32), loop::ramp(column, 1, lanes_));
    return loop::multiply_add(loop::cast(sums, ElementType::f32) * scales, loop::load(record, Dim(pairs_)), total);
  }

  WordLayout layout_;
  std::int64_t pairs_;  ///< In a block.
};

}  // namespace

std::unique_ptr<BlockArithmetic> word_arithmetic(Kernel& kernel, graph::Value weights) {
  return std::make_unique<WordArithmetic>(kernel, WordLayout(weights));
}

}  // namespace planish::kernels
