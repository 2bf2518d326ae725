#include "compiler/kernels/attention/word_pages.h"

#include <cmath>

#include "compiler/kernels/gemm/rounding.h"

namespace planish::kernels {

using loop::PrimExpr;

namespace {

constexpr int kPage = graph::kPagePositions;
constexpr std::int64_t kLanesInLine = kCacheLineBytes / 4;

// The fields of a row.
constexpr std::int64_t kProductsPlace = 0;
constexpr std::int64_t kWeightsPlace = kProductsPlace + kPage;
constexpr std::int64_t kWeightScalePlace = kWeightsPlace + kPage / 2;
constexpr std::int64_t kQueryScalePlace = kWeightScalePlace + 1;
constexpr std::int64_t kQueryPlace = kWeightScalePlace + kLanesInLine;

/// A row's highest score is set this far above the true one, so that later pages seldom have to raise it.
constexpr double kHeadroom = 6;

PrimExpr whole_page() { return loop::ramp(Dim(0), 1, kPage); }

}  // namespace

WordPages::WordPages(const AttentionAccess& access, const PanelWidths& widths, Dim tiles, int height,
                     const Dim& most_rows, const Dim& worker)
    : KernelWriter(access.kernel()),
      access_(access),
      widths_(widths),
      tiles_(std::move(tiles)),
      height_(height),
      sharing_tiles_(std::min<std::int64_t>(most_rows.constant() / height, 4)),
      depth_(access.depth().constant()),
      pitch_(kQueryPlace + round_up(depth_ / 2, kLanesInLine)) {
  const std::int64_t matrix = kPage / 2 * std::max(depth_, padded(access.width().constant()));
  interleaved_ = kernel_.scratch(matrix + most_rows * pitch_, worker, ElementType::i32);
  rows_ = builder_.let(loop::address(interleaved_, Dim(matrix)), "rows");
}

PrimExpr WordPages::field(const Dim& row, std::int64_t place, ElementType dtype) const {
  return as_pointer(loop::address(rows_, row * pitch_ + place), dtype);
}

void WordPages::round_query(const Dim& row, const PrimExpr& query, const Dim& stride) const {
  std::vector<PrimExpr> vectors;
  PrimExpr sizes;
  for (std::int64_t k = 0; k < depth_; k += lanes_) {
    const Lanes lanes{lanes_, depth_ - k};
    vectors.push_back(builder_.let(Evaluator(kernel_, lanes).load(query, (k + lanes.lane()) * stride)));
    sizes = builder_.let(sizes ? greater_magnitudes(sizes, loop::abs(vectors.back())) : loop::abs(vectors.back()));
  }
  const PrimExpr largest = builder_.let(greatest_magnitude(sizes));
  const PrimExpr inverse = builder_.let(factor_to_code(largest, INT16_MAX));
  PrimExpr squares = loop::literal(sizes.type(), 0);
  for (const PrimExpr& vector : vectors) {
    const PrimExpr codes = builder_.let(vector * inverse);
    squares = builder_.let(loop::multiply_add(codes, codes, squares));
  }
  const PrimExpr norm = loop::sqrt(loop::horizontal_add(squares));
  const PrimExpr excess = builder_.let(loop::maximum(norm * loop::real(1.0 / ops::kLargestKeyNorm), loop::real(1)));
  const PrimExpr factor = builder_.let(inverse / excess);
  for (std::int64_t i = 0; i < std::ssize(vectors); ++i) {
    builder_.store(field(row, kQueryPlace, ElementType::i16), loop::ramp(Dim(i * lanes_), 1, lanes_),
                   rounded_codes(vectors[i], factor, ElementType::i16));
  }
  builder_.store(field(row, kQueryScalePlace, ElementType::f32), Dim(0),
                 largest * loop::real(1.0 / INT16_MAX) * excess);
  // The rows that fill up the last tile are never weighed.
  builder_.store(field(row, kWeightScalePlace, ElementType::f32), Dim(0), loop::real(0));
}

void WordPages::interleave(const PrimExpr& rows, const Dim& pitch, const Dim& pairs, std::int64_t columns) const {
  constexpr int kInPiece = 8;
  const int words = 2 * lanes_;
  const loop::Type lanes_type{ElementType::i32, lanes_};
  builder_.for_each("pair", pairs, [&](const Dim& pair) {
    for (std::int64_t column = 0; column < columns; column += words) {
      const auto load = [&](int row) {
        return builder_.let(loop::load(rows, loop::ramp((2 * pair + row) * pitch + column, 1, words),
                                       Lanes{words, columns - column}.mask()));
      };
      // Words cross the 16-byte pieces of a register slowly, so they are interleaved within those, and the pieces
      // moved.
      const std::vector both{load(0), load(1)};
      std::vector<PrimExpr> halves(2);
      for (int half = 0; half < 2; ++half) {
        const auto source = [&](int word) {
          return word % 2 * words + word / kInPiece * kInPiece + (half * kInPiece + word % kInPiece) / 2;
        };
        halves[half] = builder_.let(loop::pinned(loop::bit_cast(loop::shuffle(both, words, source), lanes_type)));
      }
      for (int vector = 0; vector < 2; ++vector) {
        const auto source = [&](int lane) {
          const int own = vector * lanes_ + lane;
          return own % kInPiece / 4 * lanes_ + own / kInPiece * 4 + own % 4;
        };
        builder_.store(interleaved_, loop::ramp(pair * padded(columns) + column + vector * lanes_, 1, lanes_),
                       loop::shuffle(halves, lanes_, source));
      }
    }
  });
}

void WordPages::multiply(std::int64_t left, const Dim& pairs, std::int64_t columns, std::int64_t width,
                         const PrimExpr& next,
                         const std::function<void(const Dim&, const Dim&, const PrimExpr&)>& use) const {
  const Lookahead ahead{as_pointer(next, ElementType::i32),
                        ceil_div(columns, sharing_tiles_ * ceil_div(columns, width))};
  builder_.for_each("tile", tiles_, [&](const Dim& number) {
    const auto multiply_panel = [&](const Dim& panel, std::int64_t count) {
      std::vector<PrimExpr> rows(height_);
      for (int row = 0; row < height_; ++row) rows[row] = field(number * height_ + row, left, ElementType::i16);
      Tile tile(kernel_, height_, count, kWordFormat);
      tile.keeps_order = true;
      tile.accumulate(rows, {{pairs}, {2}}, {loop::address(interleaved_, panel * width), padded(columns), count, true},
                      ahead.advanced(builder_.let_index((panel * sharing_tiles_ + number % sharing_tiles_) * pairs)));
      tile.drain([&](int row, std::int64_t column, const PrimExpr& sums, const Lanes& /*lanes*/) {
        use(number * height_ + row, panel * width + column, sums);
      });
    };
    builder_.for_each("panel", columns / width, [&](const Dim& panel) { multiply_panel(panel, width); });
    if (columns % width != 0) multiply_panel(columns / width, columns % width);
  });
}

void WordPages::multiply_keys(const KeyBlock& page) const {
  for (const PrimExpr& scales : {page.key_scales, page.value_scales}) {
    for (std::int64_t lane = 0; lane < kPage; lane += kLanesInLine) builder_.prefetch(loop::address(scales, Dim(lane)));
  }
  interleave(page.keys.pointer, page.keys.strides[1], depth_ / 2, kPage);
  multiply(kQueryPlace, depth_ / 2, kPage, widths_.keys, page.next_keys,
           [&](const Dim& row, const Dim& column, const PrimExpr& sums) {
             builder_.store(field(row, kProductsPlace, ElementType::i32), loop::ramp(column, 1, lanes_), sums);
           });
}

void WordPages::weigh(const KeyBlock& page, const Dim& row, const Shape& index, const KeyRange& range,
                      const RowAccumulators& accumulators, const PrimExpr& is_first_page) const {
  const auto weigh_where = [&](const PrimExpr& is_seen) {
    const auto seen = [&](const PrimExpr& values, double otherwise) {
      return builder_.let(is_seen ? loop::select(is_seen, values, loop::real(otherwise)) : values);
    };
    const PrimExpr sums = loop::load(field(row, kProductsPlace, ElementType::i32), whole_page());
    const PrimExpr products =
        builder_.let(loop::cast(sums, ElementType::f32) * loop::load(page.key_scales, whole_page()) *
                     loop::load(field(row, kQueryScalePlace, ElementType::f32), Dim(0)));
    const PrimExpr scores = seen(access_.modified(index, page.first, {kPage, kPage}, products), -INFINITY);
    const auto part = [&](const PrimExpr& all, int first, int count) {
      return builder_.let(loop::shuffle({all}, count, [&](int lane) { return first + lane; }));
    };
    // A NaN is passed over here, and spoils the total later.
    const PrimExpr before = accumulators.highest();
    PrimExpr highest = loop::splat(before, lanes_);
    for (int first = 0; first < kPage; first += lanes_) {
      const PrimExpr some = part(scores, first, lanes_);
      highest = builder_.let(loop::select(loop::less(highest, some), some, highest));
    }
    builder_.branch(loop::horizontal_max(loop::less(before, highest)), [&] {
      const PrimExpr higher = builder_.let(loop::horizontal_max(highest) + loop::real(kHeadroom));
      builder_.branch(is_first_page, [&] { accumulators.set_highest(higher); }, [&] { accumulators.raise(higher); });
    });
    const PrimExpr weights = softmax_weight(kernel_, scores - accumulators.highest());
    accumulators.add_to_total([&](const PrimExpr& total) {
      for (int first = 0; first < kPage; first += total.lanes())
        builder_.assign(total, total + part(weights, first, total.lanes()));
    });
    builder_.store(field(row, kProductsPlace, ElementType::f32), whole_page(),
                   seen(weights * loop::load(page.value_scales, whole_page()), 0));
  };
  builder_.branch(
      loop::equal(range.end - range.begin, Dim(kPage)), [&] { weigh_where({}); },
      [&] {
        const PrimExpr lane = loop::ramp(loop::integer_literal({ElementType::i32}, 0), 1, kPage);
        weigh_where(
            builder_.let(loop::both(loop::logical_not(loop::less(lane, loop::cast(range.begin, ElementType::i32))),
                                    loop::less(lane, loop::cast(range.end, ElementType::i32)))));
      });
}

void WordPages::round_weights(const Dim& row) const {
  constexpr std::int64_t kLargestWeight = INT32_MAX / ops::kLargestValueCode / kPage;
  const PrimExpr weights = builder_.let(loop::load(field(row, kProductsPlace, ElementType::f32), whole_page()));
  const PrimExpr largest = builder_.let(greatest_magnitude(weights));
  builder_.store(field(row, kWeightsPlace, ElementType::i16), whole_page(),
                 rounded_codes(weights, factor_to_code(largest, kLargestWeight), ElementType::i16));
  builder_.store(field(row, kWeightScalePlace, ElementType::f32), Dim(0), largest * loop::real(1.0 / kLargestWeight));
}

void WordPages::add_values(const KeyBlock& page, const Dim& end, const PrimExpr& accumulators) const {
  // The microkernel unrolls a loop whose length it knows a factor of.
  constexpr std::int64_t kUnrolled = 4;
  const Dim pairs = builder_.let_index(ceil_div(end, 2 * kUnrolled)) * kUnrolled;
  const std::int64_t width = access_.width().constant();
  interleave(page.values.pointer, page.values.strides[0], pairs, width);
  multiply(kWeightsPlace, pairs, width, widths_.values, page.next_values,
           [&](const Dim& row, const Dim& column, const PrimExpr& sums) {
             const PrimExpr place = loop::ramp(row * RowAccumulators::pitch(access_) + column, 1, lanes_);
             builder_.store(accumulators, place,
                            loop::multiply_add(loop::cast(sums, ElementType::f32),
                                               loop::load(field(row, kWeightScalePlace, ElementType::f32), Dim(0)),
                                               loop::load(accumulators, place)));
           });
}

}  // namespace planish::kernels
