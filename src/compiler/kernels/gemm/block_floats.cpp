// Quantised weights by f32 activations. A record is a copy of a sub-block's activations.
#include <fmt/format.h>

#include "compiler/kernels/gemm/subblock_arithmetic.h"
#include "compiler/kernels/gemm/tile.h"

namespace planish::kernels {
namespace {

using loop::PrimExpr;

class FloatArithmetic final : public SubblockArithmetic {
 public:
  FloatArithmetic(Kernel& kernel, const BlockLayout& layout) : SubblockArithmetic(kernel, layout) {
    constexpr int kTallest = 12;
    const Multiplier multiplier(kernel.target(), {});
    while (height_ < kTallest && multiplier.registers(height_ + 1, vectors_) <= kernel.target().vector_registers)
      ++height_;
  }

  std::string describe() const override { return fmt::format("f32, {}x{}", height_, tile_width()); }
  std::int64_t record_length() const override { return kSubblockLength; }
  /// Dequantising a sub-block costs about as much as multiplying it by three rows.
  std::int64_t most_rows() const override { return round_up(vectors_ > 2 ? 90 : 128, height_); }
  /// Fewer than four accumulators would wait for each multiply-add.
  std::int64_t panels_for_row() const override { return layout_.width() == std::int64_t{2} * lanes_ ? 2 : 1; }
  std::int64_t scratch_length() const override { return kSubblockLength * tile_width(); }

  void write_records(const PrimExpr& row, const StripRecords& strip, const Dim& number) override {
    for_each_record(row, strip, number, [&](const PrimExpr& activations, const PrimExpr& record) {
      const PrimExpr all = loop::ramp(Dim(0), 1, kSubblockLength);
      builder_.store(record, all, loop::load(activations, all));
    });
  }

  void add_to_row(const Subblock& weights, const PrimExpr& record, std::span<const PrimExpr> totals,
                  std::span<const StreamPrefetch> prefetches) override {
    for (const StreamPrefetch& prefetch : prefetches) prefetch.at_once();
    Tile tile(kernel_, 1, std::ssize(totals) * lanes_);
    dequantize(weights, [&](std::int64_t k, const std::vector<PrimExpr>& vectors) { tile.step({record}, k, vectors); });
    tile.drain([&](int, std::int64_t column, const PrimExpr& sums, const Lanes&) {
      builder_.assign(totals[column / lanes_], totals[column / lanes_] + sums);
    });
  }

  void multiply_rows(const StripPass& pass) override {
    for_each_subblock(
        pass, [&](const Subblock& weights, const PrimExpr& own, const PrimExpr& sums, const StreamPrefetch& prefetch) {
          prefetch.at_once();
          add_to_rows(weights, own, pass.rows, sums, pass.scratch);
        });
  }

 private:
  void add_to_rows(const Subblock& weights, const PrimExpr& records, const Dim& rows, const PrimExpr& totals,
                   const PrimExpr& scratch) {
    const std::int64_t width = tile_width();
    dequantize(weights, [&](std::int64_t k, const std::vector<PrimExpr>& vectors) {
      for (std::int64_t i = 0; i < std::ssize(vectors); ++i)
        builder_.store(scratch, loop::ramp(Dim(k * width + i * lanes_), 1, lanes_), vectors[i]);
    });
    builder_.for_each("tile", ceil_div(rows, height_), [&](const Dim& number) {
      with_tile_rows(builder_, number, rows, height_, [&](const Dim& first_row, int height) {
        const PrimExpr first = builder_.let(loop::address(records, first_row * kSubblockLength), "records");
        const PrimExpr kept = builder_.let(loop::address(totals, first_row * layout_.width()), "totals");
        std::vector<PrimExpr> left(height);
        for (int row = 0; row < height; ++row) left[row] = loop::address(first, Dim(row) * kSubblockLength);
        Tile tile(kernel_, height, width);
        // A strip's records outgrow L2, so each tile asks for those of a later one.
        constexpr std::int64_t kTilesAhead = 3;
        const Lookahead lookahead{loop::address(first, Dim(kTilesAhead * height_ * kSubblockLength)), height};
        tile.accumulate(left, {{kSubblockLength}, {1}}, {scratch, width, width, true},
                        height > 1 ? lookahead : Lookahead());
        tile.add_from(kept, layout_.width());
        tile.store_to(kept, layout_.width());
      });
    });
  }

  /// Calls `use` for each position of the sub-block, with the weights of all its vectors.
  void dequantize(const Subblock& weights,
                  const std::function<void(std::int64_t k, const std::vector<PrimExpr>&)>& use) {
    const std::size_t count = weights.vectors.size();
    std::vector<Unpacker::Factors> factors(count);
    std::vector<Unpacker::SingleLevels> levels(count);
    for (std::size_t i = 0; i < count; ++i) levels[i] = weights.vectors[i].single_levels(weights.number);
    std::vector<PrimExpr> values(count);
    for (int k = 0; k < kSubblockLength; ++k) {
      // LLVM would unpack far ahead, and spill what it has unpacked.
      if (k % kCodesInDotGroup == 0) builder_.fence();
      for (std::size_t i = 0; i < count; ++i) {
        const Unpacker& vector = weights.vectors[i];
        if (k % layout_.group_length() == 0) factors[i] = vector.factors(weights.number, k / layout_.group_length());
        values[i] = builder_.let(vector.dequantized(levels[i](k), factors[i]), "weights");
      }
      use(k, values);
    }
  }

  int height_ = 1;
};

}  // namespace

std::unique_ptr<BlockArithmetic> float_arithmetic(Kernel& kernel, graph::Value weights) {
  return std::make_unique<FloatArithmetic>(kernel, BlockLayout(kernel.options().packing_target(), weights));
}

}  // namespace planish::kernels
