#include "compiler/kernels/gemm/balance.h"

#include <cfloat>
#include <cmath>
#include <numbers>
#include <numeric>
#include <unordered_map>

#include "base/convert.h"
#include "compiler/kernels/primitives.h"
#include "target/target.h"

namespace planish::kernels {
namespace {

constexpr std::int64_t kFloatsInLine = kCacheLineBytes / 4;

struct WeightMatrix {
  std::span<const float> row(std::int64_t k) const { return values.subspan(k * columns, columns); }

  std::span<const float> values;
  std::int64_t depth;
  std::int64_t columns;
};

WeightMatrix matrix_of(const HostTensor& matrices, std::int64_t number) {
  const std::int64_t depth = matrices.shape()[1];
  const std::int64_t columns = matrices.shape()[2];
  return {matrices.values<float>().subspan(number * depth * columns, depth * columns), depth, columns};
}

/// A row or a column of zeros has the size zero, and stays as it is.
double inverse_or_one(double size) { return size == 0 ? 1 : 1 / size; }

template <class T>
std::vector<double> inverses_of(std::span<const T> sizes) {
  std::vector<double> inverses(sizes.size());
  std::ranges::transform(sizes, inverses.begin(), inverse_or_one);
  return inverses;
}

double nearest_power_of_two(double size, double least) {
  return size == 0 ? 0 : std::max(std::ldexp(1.0, std::ilogb(size * std::numbers::sqrt2)), least);
}

struct RowAndColumnSizes {
  std::vector<double> rows;
  std::vector<double> columns;
};

/// One round of Sinkhorn's iteration. Each row's size is its root mean square over the sizes of the columns, rounded
/// to a power of two, and each column's is then measured over those of the rows.
void refine(const WeightMatrix& matrix, RowAndColumnSizes& sizes, bool measures_rows) {
  const std::vector<double> inverses = inverses_of<double>(sizes.columns);
  std::vector<double> squares(matrix.columns);
  for (std::int64_t k = 0; k < matrix.depth; ++k) {
    const std::span<const float> row = matrix.row(k);
    if (measures_rows) {
      const double total = std::transform_reduce(row.begin(), row.end(), inverses.begin(), 0.0, std::plus(),
                                                 [](double x, double inverse) { return x * inverse * (x * inverse); });
      sizes.rows[k] = nearest_power_of_two(std::sqrt(total / static_cast<double>(matrix.columns)), 0x1p-80);
    }
    const double inverse = inverse_or_one(sizes.rows[k]);
    for (std::size_t j = 0; j < row.size(); ++j) squares[j] += row[j] * inverse * (row[j] * inverse);
  }
  std::ranges::transform(squares, sizes.columns.begin(),
                         [&](double total) { return std::sqrt(total / static_cast<double>(matrix.depth)); });
}

/// Powers of two that the kernel can apply without overflow, or nothing if there are none.
std::optional<RowAndColumnSizes> balancing_sizes(const WeightMatrix& matrix) {
  constexpr double kLargestColumn = 0x1p20;
  RowAndColumnSizes sizes{std::vector(matrix.depth, 1.0), std::vector(matrix.columns, 1.0)};
  // Columns come first, since a folded batch norm sets them far apart.
  refine(matrix, sizes, false);
  if (!std::isfinite(std::reduce(sizes.columns.begin(), sizes.columns.end()))) return std::nullopt;
  refine(matrix, sizes, true);
  // Rows that are far apart have distorted the first sizes of the columns.
  if (8 * std::ranges::min(sizes.rows) < std::ranges::max(sizes.rows)) refine(matrix, sizes, true);
  const double largest = std::ranges::max(sizes.rows);
  for (double& size : sizes.rows) size *= inverse_or_one(largest);
  for (double& size : sizes.columns) size = nearest_power_of_two(size * largest, FLT_MIN);
  return std::ranges::max(sizes.columns) <= kLargestColumn ? std::optional(sizes) : std::nullopt;
}

/// Sums over each column of the balanced weights, each in an array of its own so that the loops are vectorised.
class ColumnSurvey {
 public:
  ColumnSurvey(const WeightMatrix& matrix, const RowAndColumnSizes& sizes)
      : depth_(matrix.depth),
        squares_(matrix.columns),
        magnitudes_(matrix.columns),
        terms_(matrix.columns),
        negligible_(matrix.columns),
        faint_(matrix.columns),
        longest_faint_run_(matrix.columns) {
    const std::vector<double> inverses = inverses_of<double>(sizes.columns);
    std::vector<double> previous(matrix.columns);
    std::vector<double> faint_run(matrix.columns);
    for (std::int64_t k = 0; k < matrix.depth; ++k) {
      const std::span<const float> row = matrix.row(k);
      // The activations that meet a row of zeros become zeros too, so such a row leaves no gap.
      if (sizes.rows[k] == 0) {
        std::ranges::fill(previous, 0);
        continue;
      }
      const double inverse = 1 / sizes.rows[k];
      const double sign = std::array{0, 1, 0, -1}.at(k % 4);
      for (std::size_t j = 0; j < row.size(); ++j) {
        const double x = row[j] * inverse * inverses[j];
        squares_[j] += x * x;
        magnitudes_[j] += std::abs(x);
        terms_[j] += sign * x * previous[j];
        negligible_[j] += std::abs(x) < kNegligible ? 1 : 0;
        const double is_faint = std::abs(x) < kFaint ? 1 : 0;
        faint_[j] += is_faint;
        faint_run[j] = (faint_run[j] + 1) * is_faint;
        longest_faint_run_[j] = std::max(longest_faint_run_[j], faint_run[j]);
        previous[j] = x;
      }
    }
    for (const double squares : squares_) ++columns_with_[squares];
  }

  double term(std::size_t column) const { return terms_[column]; }

  /// Returns whether a few weights carry the column, as in a filter bank. Small results would drown in the error that
  /// the rest of the row brings.
  bool is_sparse(std::size_t column) const {
    return negligible_[column] > static_cast<double>(most_negligible_weights(depth_)) ||
           8 * magnitudes_[column] * magnitudes_[column] < static_cast<double>(depth_) * squares_[column];
  }
  /// Returns whether the column fades over a stretch, as a filter's tail does. Unlike chance, such structure is likely
  /// to meet rows whose large numbers all lie there.
  bool has_faint_stretch(std::size_t column) const {
    constexpr double kUnlikelyRun = 12;
    return longest_faint_run_[column] >= kUnlikelyRun || 2 * faint_[column] > static_cast<double>(depth_);
  }
  bool has_large_term(std::size_t column) const {
    return std::abs(terms_[column]) * std::sqrt(depth_) > kLargestTerm * squares_[column];
  }
  /// Returns whether another column has the same weights but for their order, signs or a power of two. Plain products
  /// give equal columns equal bits, which decides ties and makes differences vanish.
  bool has_twin(std::size_t column) const { return columns_with_.at(squares_[column]) > 1; }

 private:
  // Shares of a column's root mean square.
  static constexpr double kNegligible = 0x1p-14;
  static constexpr double kFaint = 0x1p-3;

  std::int64_t depth_;
  std::vector<double> squares_;
  std::vector<double> magnitudes_;
  std::vector<double> terms_;
  std::vector<double> negligible_;
  std::vector<double> faint_;
  std::vector<double> longest_faint_run_;
  std::unordered_map<double, int> columns_with_;  ///< By their sum of squares.
};

/// Returns whether a column holds integers or short fixed-point numbers, whose plain products can be exact.
bool is_coarse(const WeightMatrix& matrix, const RowAndColumnSizes& sizes, std::size_t column) {
  const auto all_whole = [&](const auto& scale_of_row) {
    for (std::int64_t k = 0; k < matrix.depth; ++k) {
      const double x = matrix.row(k)[column] * scale_of_row(k);
      if (x != std::rint(x)) return false;
    }
    return true;
  };
  return all_whole([](std::int64_t) { return 1.0; }) ||
         all_whole([&](std::int64_t k) { return 256 * inverse_or_one(sizes.rows[k] * sizes.columns[column]); });
}

/// Returns whether dividing by the sizes would round a weight, which only a subnormal quotient can.
bool loses_bits(const WeightMatrix& matrix, const RowAndColumnSizes& sizes) {
  const double largest = std::ranges::max(sizes.columns);
  const auto is_tiny = [least = static_cast<float>(FLT_MIN * largest)](float x) {
    return x != 0 && std::abs(x) < least;
  };
  return largest > 1 && std::ranges::any_of(matrix.values, is_tiny);
}

/// Fills in the factors of one matrix, or returns false if it should stay plain as a whole.
bool find_factors(const WeightMatrix& matrix, std::span<float> factors) {
  const std::optional<RowAndColumnSizes> sizes = balancing_sizes(matrix);
  if (!sizes || loses_bits(matrix, *sizes)) return false;
  const BalanceLayout layout(matrix.depth, matrix.columns);
  std::ranges::copy(sizes->rows, factors.begin());
  std::ranges::copy(sizes->columns, factors.begin() + layout.column_factors);
  const ColumnSurvey survey(matrix, *sizes);
  std::int64_t plain = 0;
  for (std::size_t j = 0; j < sizes->columns.size(); ++j) {
    if (sizes->columns[j] == 0) continue;
    const bool stays_plain = survey.is_sparse(j) || survey.has_faint_stretch(j) || survey.has_large_term(j) ||
                             survey.has_twin(j) || is_coarse(matrix, *sizes, j);
    factors[layout.column_terms + j] = stays_plain ? NAN : static_cast<float>(-survey.term(j));
    plain += stays_plain ? 1 : 0;
  }
  factors[layout.is_balanced] = 1;
  return 4 * plain <= matrix.columns;
}

std::vector<HostTensor> factors_of(const graph::ReferenceCall& call) {
  const HostTensor matrices = convert(call.inputs[0], ElementType::f32);
  HostTensor all(ElementType::f32, call.shape());
  std::ranges::fill(all.mutable_values<float>(), 0);
  for (std::int64_t number = 0; number < matrices.shape()[0]; ++number) {
    const WeightMatrix matrix = matrix_of(matrices, number);
    const BalanceLayout layout(matrix.depth, matrix.columns);
    const std::span<float> factors = all.mutable_values<float>().subspan(number * layout.size, layout.size);
    if (find_factors(matrix, factors)) continue;
    std::ranges::fill(factors.first(matrix.depth), 1);
    std::ranges::fill(factors.subspan(layout.column_factors, matrix.columns), 1);
    std::ranges::fill(factors.subspan(layout.column_terms, matrix.columns), NAN);
    factors[layout.is_balanced] = 0;
  }
  return {all};
}

std::vector<HostTensor> divided_by_factors(const graph::ReferenceCall& call) {
  const HostTensor matrices = convert(call.inputs[0], ElementType::f32);
  const HostTensor all = convert(call.inputs[1], ElementType::f32);
  HostTensor result(ElementType::f32, call.shape());
  float* next = result.mutable_values<float>().data();
  for (std::int64_t number = 0; number < matrices.shape()[0]; ++number) {
    const WeightMatrix matrix = matrix_of(matrices, number);
    const BalanceLayout layout(matrix.depth, matrix.columns);
    const std::span<const float> factors = all.values<float>().subspan(number * layout.size, layout.size);
    const std::vector<double> inverses = inverses_of(factors.subspan(layout.column_factors, matrix.columns));
    for (std::int64_t k = 0; k < matrix.depth; ++k) {
      const auto divide = [of_row = inverse_or_one(factors[k])](double x, double of_column) {
        return static_cast<float>(x * of_row * of_column);
      };
      next = std::ranges::transform(matrix.row(k), inverses, next, divide).out;
    }
  }
  return {result};
}

}  // namespace

BalanceLayout::BalanceLayout(std::int64_t depth, std::int64_t columns)
    : column_factors(round_up(depth, kFloatsInLine)),
      column_terms(column_factors + round_up(columns, kFloatsInLine)),
      is_balanced(column_terms + round_up(columns, kFloatsInLine)),
      size(is_balanced + kFloatsInLine) {}

const graph::OpDef kBalancingFactors{
    .name = "balancing_factors",
    .kind = graph::OpKind::map,
    .infer = [](const graph::Node& node) -> std::vector<graph::TensorType> {
      const graph::Value matrices = node.inputs[0];
      const BalanceLayout layout(matrices.dim(1).constant(), matrices.dim(2).constant());
      return {{ElementType::f32, {matrices.dim(0), layout.size}}};
    },
    .reference = factors_of,
};

const graph::OpDef kBalanced{
    .name = "balanced",
    .kind = graph::OpKind::map,
    .infer = graph::declared_type,
    .reference = divided_by_factors,
};

BalancedWeights balance(graph::Value matrices) {
  const graph::Value factors = matrices.graph().add({&kBalancingFactors, {matrices}}).output();
  return {matrices.graph().add({&kBalanced, {matrices, factors}}).output(), factors};
}

}  // namespace planish::kernels
