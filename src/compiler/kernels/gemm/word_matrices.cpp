#include "compiler/kernels/gemm/word_matrices.h"

#include <bit>
#include <cfloat>
#include <cmath>

#include "base/convert.h"
#include "compiler/kernels/evaluator.h"
#include "compiler/kernels/gemm/rounding.h"
#include "compiler/kernels/primitives.h"
#include "compiler/kernels/vector_instructions.h"

namespace planish::kernels {

using loop::PrimExpr;

namespace {

/// The largest code leaves room for the rounding of a scale.
constexpr double kLargestWord = INT16_MAX - 1;

/// The bounds on the codes of a product, which leave both operands about as many bits.
struct WordLimits {
  explicit WordLimits(std::int64_t depth) {
    // The largest magnitude of a row is about this many times the mean magnitude.
    constexpr double kCrest = 4;
    const auto count = static_cast<double>(depth);
    of_row = std::floor(std::min(std::sqrt(kCrest * INT32_MAX / count), kLargestWord));
    of_column = 0.999 * INT32_MAX / of_row - count / 2;
  }

  double of_row;     ///< On the magnitude of each code.
  double of_column;  ///< On the sum of the magnitudes, before they are rounded.
};

double inverse_or_zero(double size) { return size > 0 && std::isfinite(size) ? 1 / size : 0; }

/// Fills in the factors of one matrix. Dividing each row by its size keeps the digits of a channel whose weights are
/// small and whose activations are large, and of one that is the other way round.
void find_word_factors(std::span<const float> matrix, std::int64_t depth, std::span<float> factors) {
  const std::int64_t columns = std::ssize(matrix) / depth;
  std::vector<double> inverses(columns);
  for (std::int64_t k = 0; k < depth; ++k) {
    for (std::int64_t j = 0; j < columns; ++j) inverses[j] += std::abs(matrix[k * columns + j]);
  }
  std::ranges::transform(inverses, inverses.begin(), inverse_or_zero);
  std::vector<double> sums(columns);
  std::vector<double> largest(columns);
  for (std::int64_t k = 0; k < depth; ++k) {
    const std::span<const float> row = matrix.subspan(k * columns, columns);
    double share = 0;
    for (std::int64_t j = 0; j < columns; ++j) share += inverses[j] > 0 ? std::abs(row[j]) * inverses[j] : 0;
    factors[k] = static_cast<float>(share / static_cast<double>(columns));
    const double inverse = inverse_or_zero(factors[k]);
    for (std::int64_t j = 0; j < columns; ++j) {
      const double size = std::abs(row[j]) * inverse;
      sums[j] += size;
      largest[j] = std::max(largest[j], size);
    }
  }
  const double limit = WordLimits(depth).of_column;
  const auto scale_of = [&](double sum, double most) {
    const auto scale = static_cast<float>(std::max(sum / limit, most / kLargestWord));
    return !std::isfinite(scale) ? NAN : (sum == 0 ? 0 : std::max(scale, FLT_MIN));
  };
  std::ranges::transform(sums, largest, factors.begin() + WordFactorLayout(depth, columns).column_scales, scale_of);
}

std::vector<HostTensor> word_factors(const graph::ReferenceCall& call) {
  const HostTensor matrices = convert(call.inputs[0], ElementType::f32);
  const std::int64_t depth = matrices.shape()[1];
  const std::int64_t count = depth * matrices.shape()[2];
  HostTensor all(ElementType::f32, call.shape());
  std::ranges::fill(all.mutable_values<float>(), 0);
  const std::int64_t size = all.shape()[1];
  for (std::int64_t i = 0; i < all.shape()[0]; ++i)
    find_word_factors(matrices.values<float>().subspan(i * count, count), depth,
                      all.mutable_values<float>().subspan(i * size, size));
  return {all};
}

std::vector<HostTensor> word_codes(const graph::ReferenceCall& call) {
  const HostTensor matrices = convert(call.inputs[0], ElementType::f32);
  const HostTensor all = convert(call.inputs[1], ElementType::f32);
  const std::int64_t depth = matrices.shape()[1];
  const std::int64_t columns = matrices.shape()[2];
  const WordFactorLayout layout(depth, columns);
  HostTensor result(ElementType::i32, call.shape());
  const std::span<std::int32_t> pairs = result.mutable_values<std::int32_t>();
  std::ranges::fill(pairs, 0);
  std::vector<double> inverses(columns);
  for (std::int64_t row = 0; row < matrices.shape()[0] * depth; ++row) {
    const std::span<const float> factors = all.values<float>().subspan(row / depth * layout.size, layout.size);
    if (row % depth == 0)
      std::ranges::transform(factors.subspan(layout.column_scales, columns), inverses.begin(), inverse_or_zero);
    const double inverse = inverse_or_zero(factors[row % depth]);
    const std::span<const float> weights = matrices.values<float>().subspan(row * columns, columns);
    for (std::int64_t j = 0; j < columns; ++j) {
      // This sum has the rounded integer in its lowest bits.
      const double biased = (inverses[j] > 0 ? weights[j] * inverse * inverses[j] : 0) + 0x1.8p52;
      const std::uint32_t code = std::bit_cast<std::uint64_t>(biased) & UINT16_MAX;
      pairs[row / 2 * columns + j] |= static_cast<std::int32_t>(code << (row % 2 * 16));
    }
  }
  return {result};
}

/// Rounds the `count` rows from `first` on, whose scales fit one vector.
void round_some_rows(Kernel& kernel, const RowsToRound& rows, int first, int count) {
  loop::Builder& builder = kernel.builder();
  const int width = kernel.lanes();
  using Body = std::function<void(int row, const PrimExpr& place, const PrimExpr& values)>;
  const auto for_each_piece = [&](const Body& body) {
    for_each_vector(builder, rows.depth, width, [&](const Dim& k, const Lanes& lanes) {
      const PrimExpr place = loop::ramp(k, 1, width);
      const PrimExpr factors = builder.let(loop::load(rows.factors, place), "factors");
      for (int row = 0; row < count; ++row)
        body(row, place, builder.let(loop::load(rows.starts[first + row], place, lanes.mask()) * factors));
    });
  };
  std::vector<PrimExpr> sizes(count);
  for (PrimExpr& size : sizes) size = builder.mutable_variable(loop::literal({ElementType::f32, width}, 0), "size");
  for_each_piece([&](int row, const PrimExpr&, const PrimExpr& values) {
    builder.assign(sizes[row], greater_magnitudes(sizes[row], loop::abs(values)));
  });
  sizes.resize(std::bit_ceil(std::max<std::size_t>(count, 2)), sizes.back());
  const PrimExpr largest = reduce_each(builder, sizes, greater_magnitudes);
  const double limit = WordLimits(rows.depth).of_row;
  const PrimExpr all = builder.let(factor_to_code(largest, limit), "inverses");
  const PrimExpr is_too_small = loop::equal(all, loop::real(0)) & loop::less(loop::real(0), largest);
  builder.store(rows.scales, loop::ramp(Dim(first), 1, largest.lanes()),
                loop::select(is_too_small, loop::real(NAN), largest * loop::real(1 / limit)),
                Lanes{largest.lanes(), count}.mask());
  std::vector<PrimExpr> inverses(count);
  for (int row = 0; row < count; ++row)
    inverses[row] = builder.let(loop::shuffle({all}, width, [&](int) { return row; }), "inverse");
  for_each_piece([&](int row, const PrimExpr& place, const PrimExpr& values) {
    builder.store(as_pointer(rows.starts[first + row], ElementType::i16), place,
                  rounded_codes(values, inverses[row], ElementType::i16));
  });
}

}  // namespace

WordFactorLayout::WordFactorLayout(std::int64_t depth, std::int64_t columns)
    : column_scales(round_up(depth, kCacheLineBytes / 4)),
      size(column_scales + round_up(columns, kCacheLineBytes / 4)) {}

const graph::OpDef kWordFactors{
    .name = "word_factors",
    .kind = graph::OpKind::map,
    .infer = [](const graph::Node& node) -> std::vector<graph::TensorType> {
      const graph::Value matrices = node.inputs[0];
      const WordFactorLayout layout(matrices.dim(1).constant(), matrices.dim(2).constant());
      return {{ElementType::f32, {matrices.dim(0), layout.size}}};
    },
    .reference = word_factors,
};

const graph::OpDef kWordCodes{
    .name = "word_codes",
    .kind = graph::OpKind::map,
    .infer = [](const graph::Node& node) -> std::vector<graph::TensorType> {
      const graph::Value matrices = node.inputs[0];
      return {{ElementType::i32, {matrices.dim(0), matrices.dim(1) / 2, matrices.dim(2)}}};
    },
    .reference = word_codes,
};

WordWeights round_to_words(graph::Value matrices) {
  const graph::Value factors = matrices.graph().add({&kWordFactors, {matrices}}).output();
  return {matrices.graph().add({&kWordCodes, {matrices, factors}}).output(), factors};
}

void round_rows(Kernel& kernel, const RowsToRound& rows) {
  const auto count = static_cast<int>(rows.starts.size());
  const int together = std::min(kernel.lanes(), 8);
  for (int first = 0; first < count; first += together)
    round_some_rows(kernel, rows, first, std::min(together, count - first));
}

}  // namespace planish::kernels
