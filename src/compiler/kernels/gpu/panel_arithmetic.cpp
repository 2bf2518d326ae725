#include "compiler/kernels/gpu/panel_arithmetic.h"

#include <numeric>

#include "compiler/kernels/gemm/unpacker.h"
#include "compiler/kernels/gpu/instructions.h"
#include "compiler/kernels/gpu/threads.h"
#include "ir/graph/stored_weights.h"
#include "ir/loop/convert.h"

namespace planish::kernels::gpu {
namespace {

using graph::Value;
using loop::PrimExpr;

/// The 32-bit words in a thread's widest load, and so the columns that it takes.
constexpr int kLoadedWords = loop::kWidestAccess / 4;

PrimExpr one_lane(const PrimExpr& vector, int lane) {
  return loop::shuffle({vector}, 1, [&](int) { return lane; });
}

/// Floats as [N, K] or [experts, N, K]. A thread takes four rows of them, and its neighbours the next steps.
class FloatRows final : public PanelArithmetic {
 public:
  FloatRows(Kernel& kernel, Value matrix)
      : PanelArithmetic(kernel),
        matrix_(matrix),
        depth_(matrix.dim(-1).constant()),
        step_(static_cast<int>(std::gcd(depth_, loop::kWidestAccess / size_of(matrix.dtype())))) {}

  std::string describe() const override { return std::string(name_of(matrix_.dtype())); }
  PanelShape shape() const override { return {kLoadedWords, 1, step_, kLoadedWords, true}; }
  std::int64_t panel_bytes() const override { return whole_rows() * depth_ * size_of(matrix_.dtype()); }

  PrimExpr panel_start(const ThreadColumns& columns) const override {
    const Dim row = min(columns.panel * kLoadedWords, matrix_.dim(-2) - whole_rows());
    const auto [pointer, position] = kernel_.locate(columns.matrix, index_of(columns, row, 0));
    return loop::address(pointer, position);
  }

  void multiply(const ThreadColumns& columns, const Dim& step, std::vector<PrimExpr>& totals) const override {
    std::vector<PrimExpr> rows(kLoadedWords);
    for (int lane = 0; lane < kLoadedWords; ++lane) {
      const Dim row = builder_.let_index(min(columns.panel * kLoadedWords + lane, matrix_.dim(-2) - 1));
      rows[lane] = read_floats(columns.matrix, index_of(columns, row, step * step_), step_);
    }
    std::vector<PrimExpr> weights(step_);
    for (int k = 0; k < step_; ++k)
      weights[k] = loop::shuffle(rows, kLoadedWords, [&](int lane) { return lane * step_ + k; });
    multiply_floats(weights, step * step_, totals);
  }

 private:
  std::int64_t whole_rows() const { return std::min<std::int64_t>(kLoadedWords, matrix_.dim(-2).constant()); }
  Shape index_of(const ThreadColumns& columns, const Dim& row, const Dim& k) const {
    return joined(Shape(matrix_.rank() - 2, columns.expert), {row, k});
  }

  Value matrix_;
  std::int64_t depth_;
  int step_;
};

/// Floats as [K, N], the right operand of a dense matmul.
class FloatColumns final : public PanelArithmetic {
 public:
  FloatColumns(Kernel& kernel, Value matrix) : PanelArithmetic(kernel), matrix_(matrix) {}

  std::string describe() const override { return std::string(name_of(matrix_.dtype())); }
  PanelShape shape() const override {
    constexpr int kAcross = 8;
    const auto dividing = [&](int axis) {
      return static_cast<int>(std::gcd(matrix_.dim(axis).constant(), kLoadedWords));
    };
    return {dividing(-1), kAcross, dividing(-2), dividing(-2), true};
  }
  std::int64_t panel_bytes() const override { return 0; }
  PrimExpr panel_start(const ThreadColumns& /*columns*/) const override { return {}; }

  void multiply(const ThreadColumns& columns, const Dim& step, std::vector<PrimExpr>& totals) const override {
    const PanelShape own = shape();
    const Dim vector =
        builder_.let_index(min(columns.panel * own.across + columns.place, matrix_.dim(-1) / own.lanes - 1));
    std::vector<PrimExpr> weights(own.step);
    for (int k = 0; k < own.step; ++k) {
      const Shape index = joined(Shape(matrix_.rank() - 2, 0), {step * own.step + k, vector * own.lanes});
      weights[k] = read_floats(columns.matrix, index, own.lanes);
    }
    multiply_floats(weights, step * own.step, totals);
  }

 private:
  Value matrix_;
};

/// Quantised weights in the panels of a BlockLayout. A step is a sub-block.
class PackedPanels : public PanelArithmetic {
 public:
  PackedPanels(Kernel& kernel, Value matrix)
      : PanelArithmetic(kernel), dtype_(matrix.dtype()), layout_(kernel.target(), matrix) {}

  std::int64_t panel_bytes() const override { return layout_.blocks() * layout_.block_bytes(); }
  PrimExpr panel_start(const ThreadColumns& columns) const override {
    const Value packed = BlockLayout(kernel_.target(), columns.matrix).packed();
    const auto [pointer, start] = kernel_.locate(packed, {columns.expert * layout_.panels() + columns.panel, 0});
    return loop::address(pointer, start);
  }

 protected:
  int across() const { return static_cast<int>(layout_.width()) / kLoadedWords; }

  /// The block that holds a step, and the step's sub-block in it.
  std::pair<Unpacker, Dim> unpack(const ThreadColumns& columns, const Dim& step) const {
    const std::int64_t count = layout_.subblocks_in_block();
    const PrimExpr block =
        loop::address(panel_start(columns), builder_.let_index(step / count) * layout_.block_bytes());
    return {Unpacker(kernel_, layout_, builder_.let(block, "block"), columns.place * kLoadedWords, kLoadedWords),
            known_below(builder_, step % count, count)};
  }

  ElementType dtype_;
  BlockLayout layout_;
};

/// Multiplies the dequantised weights in f32.
class DequantizedPanels final : public PackedPanels {
 public:
  using PackedPanels::PackedPanels;

  std::string describe() const override { return fmt::format("{} by f32", name_of(dtype_)); }
  /// The activations take more loads than the weights do.
  PanelShape shape() const override { return {kLoadedWords, across(), kSubblockLength, kDotGroupsInSubblock, false}; }

  void multiply(const ThreadColumns& columns, const Dim& step, std::vector<PrimExpr>& totals) const override {
    const auto [unpacker, subblock] = unpack(columns, step);
    const Unpacker::DotGroupLevels levels_of = unpacker.levels(subblock);
    Unpacker::Factors factors;
    for (int first = 0; first < kSubblockLength; first += kCodesInDotGroup) {
      if (first % layout_.group_length() == 0) factors = unpacker.factors(subblock, first / layout_.group_length());
      const PrimExpr bytes =
          loop::bit_cast(levels_of(first / kCodesInDotGroup), {layout_.level_type(), kLoadedWords * kCodesInDotGroup});
      std::vector<PrimExpr> weights(kCodesInDotGroup);
      for (int k = 0; k < kCodesInDotGroup; ++k) {
        const PrimExpr levels =
            loop::shuffle({bytes}, kLoadedWords, [&](int lane) { return lane * kCodesInDotGroup + k; });
        weights[k] = builder_.let(unpacker.dequantized(levels, factors), "weight");
      }
      multiply_floats(weights, step * kSubblockLength + first, totals);
    }
  }
};

/// Multiplies the levels by activations that each block rounds to 8 bits, as a CPU does. Shared memory holds their
/// codes, and for each group its scale and the sum of its rounded activations, which a zero point or an offset
/// multiplies.
class BytePanels final : public PackedPanels {
 public:
  BytePanels(Kernel& kernel, Value matrix) : PackedPanels(kernel, matrix), depth_(matrix.dim(-1).constant()) {}

  std::string describe() const override { return fmt::format("{} by 8 bits", name_of(dtype_)); }
  PanelShape shape() const override {
    return {kLoadedWords, across(), kSubblockLength, layout_.type().bits, layout_.type().codebook.empty()};
  }
  std::int64_t shared_bytes() const override {
    return depth_ + round_up(2 * groups() * size_of(ElementType::f32), loop::kWidestAccess);
  }

  void prepare(const std::vector<Shape>& rows, const Dim& thread, std::int64_t threads) override {
    const auto shared = loop::LocalArray::Scope::block;
    codes_ = builder_.array(ElementType::i32, std::ssize(rows) * depth_ / kCodesInDotGroup, shared);
    factors_ = builder_.array(ElementType::f32, std::ssize(rows) * 2 * groups(), shared);
    // With warps, neighbours share a sub-block, so that their loads are contiguous.
    const int length = kernel_.target().gpu.has_warps() ? 2 * kCodesInDotGroup : scale_length();
    const std::int64_t runs = depth_ / length;
    // All of a thread's loads come first, since each would otherwise wait for the stores before it.
    const std::int64_t together =
        rows.size() == 1 && length < layout_.group_length() ? even_share(ceil_div(runs, threads), 4) : 1;
    const std::int64_t rounds = ceil_div(runs, together * threads);
    builder_.for_each("round", rounds == 1 ? 1 : known_below(builder_, rounds, rounds + 1), [&](const Dim& round) {
      std::vector<Run> loaded;
      for (std::int64_t row = 0; row < std::ssize(rows); ++row) {
        for (std::int64_t i = 0; i < together; ++i) {
          const Dim number = builder_.let_index((round * together + i) * threads + thread, "run");
          const Shape index = joined(rows[row], {builder_.let_index(min(number, runs - 1)) * length});
          loaded.push_back({row, number, read_floats(kernel_.anchor()->inputs[0], index, length)});
        }
      }
      for (const Run& run : loaded) round_run(run);
    });
    builder_.barrier();
  }

  void multiply(const ThreadColumns& columns, const Dim& step, std::vector<PrimExpr>& totals) const override {
    const auto [unpacker, subblock] = unpack(columns, step);
    const Unpacker::DotGroupLevels levels_of = unpacker.levels(subblock);
    const int words = layout_.group_length() / kCodesInDotGroup;
    for (int group = 0; group < layout_.groups_in_subblock(); ++group) {
      std::vector<PrimExpr> levels(words);
      for (int word = 0; word < words; ++word) levels[word] = levels_of(group * words + word);
      const Unpacker::Factors by = unpacker.factors(subblock, group);
      for (std::int64_t row = 0; row < std::ssize(totals); ++row) {
        const Dim number = row * groups() + step * layout_.groups_in_subblock() + group;
        const PrimExpr codes = builder_.let(loop::load(codes_, loop::ramp(number * words, 1, words)), "codes");
        const PrimExpr factors = builder_.let(loop::load(factors_, loop::ramp(number * 2, 1, 2)), "factors");
        PrimExpr products = loop::literal({ElementType::i32, kLoadedWords}, 0);
        for (int word = 0; word < words; ++word) products = dot_of_bytes(levels[word], one_lane(codes, word), products);
        const PrimExpr scaled = builder_.let(loop::cast(products, ElementType::f32) * one_lane(factors, 0));
        const PrimExpr sum = one_lane(factors, 1);
        totals[row] =
            builder_.let(by.offset ? multiply_add(scaled, by.scale, multiply_add(sum, by.offset, totals[row]))
                                   : multiply_add(multiply_add(sum, -by.zero, scaled), by.scale, totals[row]));
      }
    }
  }

 private:
  /// The activations that one thread rounds. A run whose number is beyond the row's end is dropped.
  struct Run {
    std::int64_t row;
    Dim number;
    PrimExpr values;
  };

  std::int64_t groups() const { return depth_ / layout_.group_length(); }
  /// ONNX lets activations share a scale no further than the weights do.
  int scale_length() const { return kSubblockLength / layout_.type().scales_in_block(); }

  /// Combines `value` over each `count` neighbouring threads.
  PrimExpr among_neighbours(graph::Reduction kind, PrimExpr value, int count) const {
    value = builder_.let(value);
    for (int distance = 1; distance < count; distance *= 2)
      value = builder_.let(graph::combine(kind, value, exchange_in_warp(builder_, value, distance)));
    return value;
  }

  void round_run(const Run& run) const {
    constexpr int kLargestCode = 127;
    const int length = run.values.lanes();
    const loop::Type integers{ElementType::i32, length};
    // As integers, magnitudes keep their order and NaN is the greatest.
    const PrimExpr reach = loop::horizontal_max(builder_.let(loop::bit_cast(loop::abs(run.values), integers)));
    const PrimExpr largest =
        loop::bit_cast(among_neighbours(graph::Reduction::max, reach, scale_length() / length), {ElementType::f32});
    // Values too small for their inverse to be finite count as zero.
    const PrimExpr inverse = builder_.let(
        loop::select(loop::less(loop::real(0x1p-120), largest), loop::real(kLargestCode) / largest, loop::real(0)));
    const PrimExpr scale = builder_.let(largest * loop::real(1.0 / kLargestCode), "scale");
    // This sum has the rounded integer in its lowest bits.
    const PrimExpr rounded = builder_.let(loop::multiply_add(run.values, inverse, loop::real(0x1.8p23)));
    const PrimExpr lowest_bytes = loop::shuffle({loop::bit_cast(rounded, {ElementType::u8, 4 * length})}, length,
                                                [](int lane) { return 4 * lane; });
    const int words = length / kCodesInDotGroup;
    const PrimExpr codes = builder_.let(loop::bit_cast(lowest_bytes, integers.with_lanes(words)));

    const int group_words = layout_.group_length() / kCodesInDotGroup;
    const int sharing = std::max(group_words / words, 1);
    std::vector<PrimExpr> factors;
    for (int first = 0; first < words; first += group_words) {
      PrimExpr sum = loop::literal({ElementType::i32}, 0);
      for (int word = first; word < std::min(first + group_words, words); ++word)
        sum = dot_of_bytes(one_lane(codes, word), loop::integer_literal({ElementType::i32}, 0x01010101), sum);
      sum = among_neighbours(graph::Reduction::sum, sum, sharing);
      factors.insert(factors.end(), {scale, loop::cast(sum, ElementType::f32) * scale});
    }
    if_below(builder_, run.number, depth_ / length, [&](const Dim& number) {
      builder_.store(codes_, loop::ramp(run.row * depth_ / kCodesInDotGroup + number * words, 1, words), codes);
      const int count = static_cast<int>(factors.size());
      builder_.store(factors_, loop::ramp(run.row * 2 * groups() + number / sharing * count, 1, count),
                     loop::shuffle(factors, count, std::identity()), loop::equal(number % sharing, Dim(0)));
    });
  }

  std::int64_t depth_;
  PrimExpr codes_;    ///< i32[rows, depth / 4]
  PrimExpr factors_;  ///< f32[rows, groups, 2]
};

}  // namespace

PrimExpr PanelArithmetic::read_floats(Value value, Shape index, int count) const {
  const Lanes lanes{count, count};
  index.back() += lanes.lane();
  const PrimExpr stored = Evaluator(kernel_, lanes).read(value, index);
  return builder_.let(loop::splat(loop::convert(builder_, stored, ElementType::f32), count));
}

void PanelArithmetic::multiply_floats(const std::vector<PrimExpr>& weights, const Dim& k,
                                      std::vector<PrimExpr>& totals) const {
  const auto count = static_cast<int>(weights.size());
  for (std::size_t row = 0; row < totals.size(); ++row) {
    const PrimExpr activations = read_floats(kernel_.anchor()->inputs[0], joined(rows_[row], {k}), count);
    for (int i = 0; i < count; ++i) totals[row] = multiply_add(weights[i], one_lane(activations, i), totals[row]);
    totals[row] = builder_.let(totals[row]);
  }
}

std::unique_ptr<PanelArithmetic> panel_arithmetic(Kernel& kernel, Value matrix, std::int64_t shared_bytes) {
  if (!ops::reads_stored_weights(*kernel.anchor())) return std::make_unique<FloatColumns>(kernel, matrix);
  if (!is_quantized(matrix.dtype())) return std::make_unique<FloatRows>(kernel, matrix);
  const bool rounds =
      rounds_operands(*kernel.anchor(), kernel.options()) && !ops::stored_weights_of(*kernel.anchor()).fears_outliers;
  if (rounds && suits_byte_products(*quantization_of(matrix.dtype()))) {
    auto in_bytes = std::make_unique<BytePanels>(kernel, matrix);
    if (in_bytes->shared_bytes() <= shared_bytes) return in_bytes;
  }
  return std::make_unique<DequantizedPanels>(kernel, matrix);
}

}  // namespace planish::kernels::gpu
