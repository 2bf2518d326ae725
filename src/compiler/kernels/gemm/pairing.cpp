#include "compiler/kernels/gemm/pairing.h"

#include <cmath>
#include <numeric>

#include "base/error.h"
#include "compiler/kernels/vector_instructions.h"
#include "compiler/passes/keep_products_plain.h"
#include "ir/graph/ops.h"

namespace planish::kernels {

using loop::PrimExpr;

namespace {

constexpr int kRowsPreparedTogether = 8;

PrimExpr sum_of_each(loop::Builder& builder, std::vector<PrimExpr> vectors) {
  vectors.resize(kRowsPreparedTogether, vectors.back());
  return reduce_each(builder, std::move(vectors), std::plus());
}

PrimExpr power_of_two(const PrimExpr& exponent) {
  const auto integer = [](int value) { return loop::integer_literal({ElementType::i32}, value); };
  return loop::bit_cast(loop::shift_left(exponent + integer(127), integer(23)), {ElementType::f32, exponent.lanes()});
}

}  // namespace

bool may_pair(const graph::Node& product, const KernelOptions& options, std::int64_t run_length) {
  if (!options.target.pairing || options.exact || options.small || product.has(passes::kStaysPlainAttr)) return false;
  const graph::Value weights = product.inputs[1];
  return weights.stage() != graph::ValueStage::run && weights.dtype() == ElementType::f32 &&
         ProductAxes(product).groups() == 1 && run_length % kPairedDepthStep == 0;
}

PairedProduct::PairedProduct(Kernel& kernel, PrimExpr factors, std::int64_t depth, std::int64_t columns, PrimExpr notes,
                             std::int64_t rows)
    : KernelWriter(kernel),
      factors_(std::move(factors)),
      layout_(depth, columns),
      depth_(depth),
      row_terms_(std::move(notes)),
      row_factors_(loop::address(row_terms_, Dim(rows))) {
  PLANISH_CHECK(lanes_ == 2 * kRowsPreparedTogether && depth % kPairedDepthStep == 0);
}

void PairedProduct::for_each_vector_of(std::int64_t runs, const RunStarts& starts, const VectorBody& body) const {
  const std::int64_t length = depth_ / runs;
  builder_.for_each("run", runs, [&](const Dim& run) {
    const std::vector<PrimExpr> pointers = starts(run);
    for_each_vector(builder_, length, lanes_, [&](const Dim& first, const Lanes& lanes) {
      std::vector<PrimExpr> values(pointers.size());
      std::ranges::transform(pointers, values.begin(), [&](const PrimExpr& pointer) {
        return loop::load(pointer, loop::ramp(first, 1, lanes_), lanes.mask());
      });
      const PrimExpr place = loop::ramp(run * length + first, 1, lanes_);
      body(values, builder_.let(loop::load(factors_, place, lanes.mask()), "factors"), place, lanes);
    });
  });
}

PairedProduct::RowSums PairedProduct::measure(std::int64_t runs, const RunStarts& starts, std::size_t rows) const {
  const auto totals = [&](std::string_view name) {
    std::vector<PrimExpr> each(rows);
    for (PrimExpr& total : each) total = builder_.mutable_variable(loop::literal({ElementType::f32, lanes_}, 0), name);
    return each;
  };
  const std::vector<PrimExpr> squares = totals("squares");
  const std::vector<PrimExpr> magnitudes = totals("magnitudes");
  std::vector<PrimExpr> pairs = totals("pairs");
  for_each_vector_of(runs, starts, [&](const auto& values, const PrimExpr& factors, const PrimExpr&, const Lanes&) {
    for (std::size_t row = 0; row < rows; ++row) {
      const PrimExpr x = builder_.let(values[row] * factors, "x");
      builder_.assign(squares[row], loop::multiply_add(x, x, squares[row]));
      builder_.assign(magnitudes[row], magnitudes[row] + loop::abs(x));
      builder_.assign(pairs[row], loop::multiply_add(x, loop::swap_pairs(x), pairs[row]));
    }
  });
  // Both lanes of a pair hold its products. The pairs alternate in sign, and the term is noted with a minus.
  const PrimExpr half = loop::literal({ElementType::f32, lanes_}, 0.5);
  const PrimExpr signs = loop::shuffle({-half, half}, lanes_, [&](int lane) { return lane / 2 % 2 * lanes_; });
  for (PrimExpr& each : pairs) each = builder_.let(each * signs, "terms");
  return {sum_of_each(builder_, squares), sum_of_each(builder_, magnitudes), sum_of_each(builder_, pairs)};
}

/// Returns the inverse of each row's factor.
PrimExpr PairedProduct::note(const RowSums& sums, const Dim& first_row, std::int64_t rows) const {
  // Within these exponents no sum overflows or vanishes. A row of zeros lies below them, and one with a NaN or an
  // infinity above.
  constexpr int kLeastExponent = -40;
  constexpr int kGreatestExponent = 20;
  const auto integer = [](int value) { return loop::integer_literal({ElementType::i32}, value); };
  const auto depth = static_cast<double>(depth_);
  const PrimExpr mean_square = loop::abs(sums.squares * loop::real(1 / depth));
  const PrimExpr biased =
      loop::shift_right(loop::bit_cast(mean_square, {ElementType::i32, kRowsPreparedTogether}), integer(23));
  // The exponent of the power of two that is nearest to the root mean square.
  const PrimExpr nearest = builder_.let(loop::shift_right(biased - integer(126), integer(1)), "exponent");
  const PrimExpr clamped =
      builder_.let(loop::minimum(loop::maximum(nearest, integer(kLeastExponent)), integer(kGreatestExponent)));
  const PrimExpr is_balanced = loop::less(loop::real(0), loop::load(factors_, Dim(layout_.is_balanced)));
  const PrimExpr exponent = builder_.let(loop::select(is_balanced, clamped, loop::splat(integer(0), clamped.lanes())));
  const PrimExpr inverse = builder_.let(power_of_two(integer(0) - exponent), "inverse");

  // The square of the magnitudes' sum over the sum of squares is how many numbers count in a row.
  const auto fewest = static_cast<double>(2 * most_negligible_weights(depth_));
  const PrimExpr is_dense = loop::less(sums.squares * loop::real(fewest), sums.magnitudes * sums.magnitudes);
  const PrimExpr has_small_term =
      loop::less(loop::abs(sums.terms), sums.squares * loop::real(kLargestTerm / std::sqrt(depth)));
  // A row of zeros, as from padding, is paired like any other, and its factor of zero then clears the error.
  const PrimExpr zeros = loop::literal(inverse.type(), 0);
  const PrimExpr is_zero = is_balanced & loop::equal(sums.magnitudes, zeros);
  const PrimExpr pairs = (loop::equal(nearest, clamped) & is_dense & has_small_term) | is_zero;
  const PrimExpr place = loop::ramp(first_row, 1, kRowsPreparedTogether);
  const PrimExpr mask = Lanes{kRowsPreparedTogether, rows}.mask();
  builder_.store(row_terms_, place,
                 loop::select(pairs, sums.terms * inverse * inverse, loop::literal(inverse.type(), NAN)), mask);
  builder_.store(row_factors_, place, loop::select(is_zero, zeros, power_of_two(exponent)), mask);
  return inverse;
}

void PairedProduct::prepare(std::int64_t runs, const RunStarts& starts, const std::vector<PrimExpr>& prepared,
                            const Dim& first_row) const {
  PLANISH_CHECK(std::ssize(prepared) <= kRowsPreparedTogether);
  const PrimExpr all = note(measure(runs, starts, prepared.size()), first_row, std::ssize(prepared));
  std::vector<PrimExpr> inverses(prepared.size());
  for (int row = 0; row < std::ssize(prepared); ++row)
    inverses[row] = builder_.let(loop::shuffle({all}, lanes_, [&](int) { return row; }), "inverse");
  const auto scale = [&](const auto& values, const PrimExpr& factors, const PrimExpr& place, const Lanes& lanes) {
    // The two powers of two are multiplied first, so that a tiny row keeps its digits.
    for (std::size_t row = 0; row < prepared.size(); ++row)
      builder_.store(prepared[row], place, values[row] * (factors * inverses[row]), lanes.mask());
  };
  for_each_vector_of(runs, starts, scale);
}

void PairedProduct::multiply(Tile& tile, const std::vector<PrimExpr>& prepared, const Shape& numbers,
                             const Panel& panel, const Dim& first_column, const Lookahead& lookahead) const {
  // A shorter tile waits for its weights, and not for the multipliers.
  constexpr int kFewestPairedRows = 4;
  const auto of_columns = [&](std::int64_t start, int vector) {
    const Dim position = first_column + start + std::int64_t{vector} * lanes_;
    return builder_.let(loop::load(factors_, loop::ramp(position, 1, lanes_)), "columns");
  };
  const auto of_rows = [&](const PrimExpr& notes) {
    std::vector<PrimExpr> each(numbers.size());
    std::ranges::transform(numbers, each.begin(),
                           [&](const Dim& number) { return builder_.let(loop::load(notes, number), "rows"); });
    return each;
  };
  const auto multiply_plainly = [&] { tile.accumulate(prepared, {{depth_}, {1}}, panel, lookahead); };
  const int paired = tile.rows() < kFewestPairedRows || tile.is_rare ? 0 : paired_vectors(tile.vectors());
  if (paired == 0) {
    multiply_plainly();
  } else {
    const std::vector<PrimExpr> row_terms = of_rows(row_terms_);
    std::vector<PrimExpr> column_terms(paired);
    for (int vector = 0; vector < paired; ++vector) column_terms[vector] = of_columns(layout_.column_terms, vector);
    const auto sum = [](const std::vector<PrimExpr>& terms) {
      return std::accumulate(terms.begin() + 1, terms.end(), terms[0], std::plus());
    };
    const PrimExpr total = builder_.let(sum(row_terms) + loop::horizontal_add(sum(column_terms)), "terms");
    const auto multiply_in_pairs = [&] {
      tile.update([&](int row, int vector, const PrimExpr& zeros) {
        return vector < paired ? column_terms[vector] + row_terms[row] : zeros;
      });
      tile.accumulate_pairs(prepared, depth_, panel, lookahead);
    };
    builder_.branch(loop::equal(total, total), multiply_in_pairs, multiply_plainly);
  }
  const std::vector<PrimExpr> row_factors = of_rows(row_factors_);
  std::vector<PrimExpr> column_factors(tile.vectors());
  for (int vector = 0; vector < tile.vectors(); ++vector)
    column_factors[vector] = of_columns(layout_.column_factors, vector);
  // Adding zero gives a column of zeros the sign that a plain sum has.
  tile.update([&](int row, int vector, const PrimExpr& sum) {
    return loop::multiply_add(sum, column_factors[vector] * row_factors[row], loop::real(0));
  });
}

}  // namespace planish::kernels
