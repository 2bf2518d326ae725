#include "compiler/kernels/attention/word_pages.h"

#include <bit>
#include <cmath>

#include "compiler/kernels/gemm/rounding.h"
#include "compiler/kernels/vector_instructions.h"

namespace planish::kernels {

using loop::PrimExpr;

namespace {

constexpr int kPage = graph::kPagePositions;
constexpr std::int64_t kLanesInLine = kCacheLineBytes / 4;

constexpr int kMostInBatch = 8;

// The fields of a row.
constexpr std::int64_t kProductsPlace = 0;
constexpr std::int64_t kWeightsPlace = kProductsPlace + kPage;
constexpr std::int64_t kPartialPlace = kWeightsPlace + kPage / 2;  ///< A vector for `reduce_rows`.
constexpr std::int64_t kQueryPlace = kPartialPlace + kLanesInLine;

// The numbers of a row.
constexpr std::int64_t kQueryScale = 0;
constexpr std::int64_t kWeightScale = 1;
constexpr std::int64_t kWeightFactor = 2;
constexpr std::int64_t kQueryTerm = 3;
constexpr std::int64_t kWeightTerm = 4;
constexpr std::int64_t kNumbersOfRow = 5;

/// A row's highest score is set this far above the true one, so that later pages seldom have to raise it.
constexpr double kHeadroom = 6;

PrimExpr whole_page() { return loop::ramp(Dim(0), 1, kPage); }

}  // namespace

bool pairs_words(const AttentionAccess& access) {
  return access.key_scales && pairs_integers(access.kernel().target()) && access.depth() % 8 == 0;
}

WordPages::WordPages(const AttentionAccess& access, const PanelWidths& widths, const Dim& rows, int height,
                     const Dim& most_rows, const Dim& worker)
    : KernelWriter(access.kernel()),
      access_(access),
      widths_(widths),
      tiles_(ceil_div(rows, height)),
      height_(height),
      sharing_tiles_(std::min<std::int64_t>(most_rows.constant() / height, 4)),
      prefetching_rows_(rows.is_constant() ? rows.constant() : most_rows.constant()),
      is_paired_(pairs_words(access) && height == kPairedWordRows && most_rows.constant() > 2L * height),
      batch_(std::min(
          {static_cast<int>(std::bit_ceil(static_cast<unsigned>(most_rows.constant()))), kMostInBatch, lanes_})),
      most_rows_(round_up(most_rows.constant(), batch_)),
      depth_(access.depth().constant()),
      pitch_(kQueryPlace + round_up(depth_ / 2, kLanesInLine)) {
  const std::int64_t matrix = std::max(PageMatrix::memory_length(kernel_, depth_ / 2, kPage),
                                       PageMatrix::memory_length(kernel_, kPage / 2, access.width().constant()));
  matrix_ = kernel_.scratch(matrix + most_rows_ * (pitch_ + kNumbersOfRow), worker, ElementType::i32);
  rows_ = builder_.let(loop::address(matrix_, Dim(matrix)), "rows");
  numbers_ = builder_.let(loop::address(rows_, Dim(most_rows_ * pitch_)), "numbers");
  // The rows that fill up the last tile and the last batch are never weighed.
  builder_.for_each("row", round_up(tiles_ * height_, batch_), [&](const Dim& row) {
    builder_.store(field(row, kPartialPlace, ElementType::f32), loop::ramp(Dim(0), 1, lanes_), loop::real(0));
  });
}

PrimExpr WordPages::of_each_row(std::int64_t place, ElementType dtype) const {
  return as_pointer(loop::address(numbers_, Dim(place * most_rows_)), dtype);
}

void WordPages::prefetch_quarter(const PrimExpr& matrix, std::int64_t length, int quarter, const Dim& step,
                                 std::int64_t steps) const {
  const std::int64_t lanes = kPage * length / 8;
  const std::int64_t share = ceil_div(lanes, steps);
  for (std::int64_t lane = 0; lane < share; lane += kLanesInLine) {
    builder_.prefetch(loop::address(as_pointer(matrix, ElementType::i32), quarter * lanes + step * share + lane),
                      kernel_.target().prefetches_into_l1);
  }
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
  const PrimExpr inverse = builder_.let(factor_to_code(largest, ops::kLargestKeyCode));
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
  builder_.store(of_each_row(kQueryScale, ElementType::f32), row,
                 largest * loop::real(1.0 / ops::kLargestKeyCode) * excess);
  if (!is_paired_) return;
  const auto dot_groups = [&](std::int64_t first) {
    if (first >= depth_ / 2) return loop::literal({ElementType::i32, lanes_}, 0);
    return builder_.let(loop::load(field(row, kQueryPlace, ElementType::i32), loop::ramp(Dim(first), 1, lanes_),
                                   Lanes{lanes_, depth_ / 2 - first}.mask()));
  };
  PrimExpr term = loop::literal({ElementType::i32, lanes_}, 0);
  for (std::int64_t first = 0; first < depth_ / 2; first += 2L * lanes_) {
    const PrimExpr low = dot_groups(first);
    term = term + partial_row_term(kernel_, low, dot_groups(first + lanes_));
  }
  builder_.store(of_each_row(kQueryTerm, ElementType::i32), row, loop::horizontal_add(term));
}

void WordPages::multiply(std::int64_t left, std::int64_t terms, const PageMatrix& matrix, std::int64_t width,
                         const PrimExpr& next,
                         const std::function<void(const Dim&, const Dim&, const PrimExpr&)>& use) const {
  const std::int64_t columns = matrix.columns();
  const Lookahead ahead{loop::address(as_pointer(next, ElementType::i32), matrix.depth() * (columns / 2)),
                        ceil_div(columns / 2, sharing_tiles_ * ceil_div(columns, width))};
  builder_.for_each("tile", tiles_, [&](const Dim& number) {
    const Dim first_row = number * height_;
    const auto multiply_panel = [&](const Dim& panel, std::int64_t count) {
      std::vector<PrimExpr> rows(height_);
      for (int row = 0; row < height_; ++row) rows[row] = field(first_row + row, left, ElementType::i16);
      const Dim turn = panel * sharing_tiles_ + number % sharing_tiles_;
      Tile tile = matrix.multiply(rows, loop::address(of_each_row(terms, ElementType::i32), first_row), panel * width,
                                  count, ahead.advanced(builder_.let_index(turn * matrix.depth())));
      tile.drain([&](int row, std::int64_t column, const PrimExpr& sums, const Lanes& /*lanes*/) {
        use(first_row + row, panel * width + column, sums);
      });
    };
    builder_.for_each("panel", columns / width, [&](const Dim& panel) { multiply_panel(panel, width); });
    if (columns % width != 0) multiply_panel(columns / width, columns % width);
  });
}

void WordPages::multiply_keys(const KeyBlock& page) const {
  for (const PrimExpr& scales : {page.next_key_scales, page.next_value_scales}) {
    for (std::int64_t lane = 0; lane < kPage; lane += kLanesInLine) builder_.prefetch(loop::address(scales, Dim(lane)));
  }
  const PageMatrix keys(kernel_, matrix_, {page.keys.pointer, 0, {page.keys.strides[1], 1}}, depth_ / 2, kPage,
                        is_paired_,
                        [&](const Dim& pair) { prefetch_quarter(page.next_keys, depth_, 0, pair, depth_ / 2); });
  multiply(kQueryPlace, kQueryTerm, keys, widths_.keys, page.next_keys,
           [&](const Dim& row, const Dim& column, const PrimExpr& sums) {
             builder_.store(field(row, kProductsPlace, ElementType::i32), loop::ramp(column, 1, lanes_), sums);
           });
}

void WordPages::with_seen_lanes(const KeyRange& range, const std::function<void(const PrimExpr&)>& body) const {
  builder_.branch(
      loop::equal(range.end - range.begin, Dim(kPage)), [&] { body({}); },
      [&] {
        const PrimExpr lane = loop::ramp(loop::integer_literal({ElementType::i32}, 0), 1, kPage);
        body(builder_.let(loop::both(loop::logical_not(loop::less(lane, loop::cast(range.begin, ElementType::i32))),
                                     loop::less(lane, loop::cast(range.end, ElementType::i32)))));
      });
}

void WordPages::score(const KeyBlock& page, const Dim& row, const Shape& index, const KeyRange& range,
                      const RowAccumulators& accumulators, const PrimExpr& is_first_page) const {
  prefetch_quarter(page.next_keys, depth_, 1, row, prefetching_rows_);
  with_seen_lanes(range, [&](const PrimExpr& is_seen) {
    const PrimExpr sums = loop::load(field(row, kProductsPlace, ElementType::i32), whole_page());
    const PrimExpr products =
        builder_.let(loop::cast(sums, ElementType::f32) * loop::load(page.key_scales, whole_page()) *
                     loop::load(of_each_row(kQueryScale, ElementType::f32), row));
    const PrimExpr all = access_.modified(index, page.first, {kPage, kPage}, products);
    const PrimExpr scores = builder_.let(is_seen ? loop::select(is_seen, all, loop::real(-INFINITY)) : all);
    builder_.store(field(row, kProductsPlace, ElementType::f32), whole_page(), scores);
    // A NaN is passed over here, and spoils the total later.
    const PrimExpr before = accumulators.highest();
    PrimExpr highest = loop::splat(before, lanes_);
    for (int first = 0; first < kPage; first += lanes_) {
      const PrimExpr some = builder_.let(lanes_from(scores, first, lanes_));
      highest = builder_.let(loop::select(loop::less(highest, some), some, highest));
    }
    builder_.branch(loop::horizontal_max(loop::less(before, highest)), [&] {
      const PrimExpr higher = builder_.let(loop::horizontal_max(highest) + loop::real(kHeadroom));
      builder_.branch(is_first_page, [&] { accumulators.set_highest(higher); }, [&] { accumulators.raise(higher); });
    });
  });
}

void WordPages::weigh(const KeyBlock& page, const Dim& row, const KeyRange& range,
                      const RowAccumulators& accumulators) const {
  prefetch_quarter(page.next_values, access_.width().constant(), 1, row, prefetching_rows_);
  with_seen_lanes(range, [&](const PrimExpr& is_seen) {
    const PrimExpr scores = loop::load(field(row, kProductsPlace, ElementType::f32), whole_page());
    const PrimExpr weights = softmax_weight(kernel_, scores - accumulators.highest(), true);
    accumulators.add_to_total([&](const PrimExpr& total) {
      for (int first = 0; first < kPage; first += total.lanes())
        builder_.assign(total, total + lanes_from(weights, first, total.lanes()));
    });
    const PrimExpr all = weights * loop::load(page.value_scales, whole_page());
    const PrimExpr scaled = builder_.let(is_seen ? loop::select(is_seen, all, loop::real(0)) : all);
    builder_.store(field(row, kProductsPlace, ElementType::f32), whole_page(), scaled);
    PrimExpr sizes = lanes_from(scaled, 0, lanes_);
    for (int first = lanes_; first < kPage; first += lanes_)
      sizes = builder_.let(greater_magnitudes(sizes, lanes_from(scaled, first, lanes_)));
    builder_.store(field(row, kPartialPlace, ElementType::f32), loop::ramp(Dim(0), 1, lanes_), sizes);
  });
}

void WordPages::reduce_rows(ElementType dtype, const Combine& combine,
                            const std::function<void(const PrimExpr& place, const PrimExpr& results)>& use) const {
  builder_.for_each("batch", ceil_div(tiles_ * height_, batch_), [&](const Dim& batch) {
    std::vector<PrimExpr> vectors(batch_);
    for (int i = 0; i < batch_; ++i)
      vectors[i] =
          builder_.let(loop::load(field(batch * batch_ + i, kPartialPlace, dtype), loop::ramp(Dim(0), 1, lanes_)));
    use(loop::ramp(batch * batch_, 1, batch_), reduce_each(builder_, vectors, combine));
  });
}

void WordPages::round_weights(const Dim& rows) const {
  constexpr std::int64_t kLargestWeight = INT32_MAX / ops::kLargestValueCode / kPage;
  reduce_rows(ElementType::f32, greater_magnitudes, [&](const PrimExpr& place, const PrimExpr& largest) {
    builder_.store(of_each_row(kWeightFactor, ElementType::f32), place, factor_to_code(largest, kLargestWeight));
    builder_.store(of_each_row(kWeightScale, ElementType::f32), place, largest * loop::real(1.0 / kLargestWeight));
  });
  builder_.for_each("row", rows, [&](const Dim& row) {
    const PrimExpr codes =
        builder_.let(rounded_codes(loop::load(field(row, kProductsPlace, ElementType::f32), whole_page()),
                                   loop::load(of_each_row(kWeightFactor, ElementType::f32), row), ElementType::i16));
    builder_.store(field(row, kWeightsPlace, ElementType::i16), whole_page(), codes);
    if (!is_paired_) return;
    const PrimExpr dot_groups = builder_.let(loop::bit_cast(codes, {ElementType::i32, kPage / 2}));
    builder_.store(
        field(row, kPartialPlace, ElementType::i32), loop::ramp(Dim(0), 1, lanes_),
        partial_row_term(kernel_, lanes_from(dot_groups, 0, lanes_), lanes_from(dot_groups, lanes_, lanes_)));
  });
  if (!is_paired_) return;
  reduce_rows(ElementType::i32, std::plus(), [&](const PrimExpr& place, const PrimExpr& terms) {
    builder_.store(of_each_row(kWeightTerm, ElementType::i32), place, terms);
  });
}

void WordPages::add_values(const KeyBlock& page, const Dim& end, const PrimExpr& accumulators) const {
  // The microkernel unrolls a loop whose length it knows a factor of.
  constexpr std::int64_t kUnrolled = 4;
  const Dim pairs = builder_.let_index(ceil_div(end, 2 * kUnrolled)) * kUnrolled;
  const std::int64_t width = access_.width().constant();
  const PageMatrix values(kernel_, matrix_, page.values, pairs, width, is_paired_,
                          [&](const Dim& pair) { prefetch_quarter(page.next_values, width, 0, pair, kPage / 2); });
  multiply(kWeightsPlace, kWeightTerm, values, widths_.values, page.next_values,
           [&](const Dim& row, const Dim& column, const PrimExpr& sums) {
             const PrimExpr place = loop::ramp(row * RowAccumulators::pitch(access_) + column, 1, lanes_);
             builder_.store(accumulators, place,
                            loop::multiply_add(loop::cast(sums, ElementType::f32),
                                               loop::load(of_each_row(kWeightScale, ElementType::f32), row),
                                               loop::load(accumulators, place)));
           });
}

}  // namespace planish::kernels
