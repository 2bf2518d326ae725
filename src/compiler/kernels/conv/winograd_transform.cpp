#include "compiler/kernels/conv/winograd_transform.h"

#include <cmath>

#include "ir/graph/ops.h"

namespace planish::kernels {

using loop::PrimExpr;

namespace {

using Terms = std::vector<std::pair<double, PrimExpr>>;

PrimExpr weighted_sum(loop::Builder& builder, Terms terms) {
  // Starting from a term of weight 1 saves a multiplication.
  const auto unit = std::ranges::find(terms, 1.0, &Terms::value_type::first);
  if (unit != terms.end()) std::iter_swap(terms.begin(), unit);
  PrimExpr sum;
  for (const auto& [weight, value] : terms) {
    const PrimExpr factor = loop::literal(value.type(), weight);
    if (!sum) {
      sum = weight == 1 ? value : value * factor;
    } else if (std::abs(weight) == 1) {
      sum = weight > 0 ? sum + value : sum - value;
    } else {
      sum = loop::multiply_add(value, factor, sum);
    }
  }
  return builder.let(sum);
}

/// The product of (y - p*p) over `pairs` other than `skipped`, as coefficients from the lowest power of y up.
std::vector<double> vanishing_polynomial(const std::vector<double>& pairs, double skipped) {
  std::vector<double> coefficients{1};
  for (const double point : pairs) {
    if (point == skipped) continue;
    coefficients.insert(coefficients.begin(), 0);
    for (std::size_t i = 0; i + 1 < coefficients.size(); ++i) coefficients[i] -= point * point * coefficients[i + 1];
  }
  return coefficients;
}

}  // namespace

// 5/8 and 3/2 are exact in binary, and round less than the textbook's 1 and 2.
WinogradTransform::WinogradTransform(int outputs, int taps, bool is_strided)
    : outputs_(outputs),
      taps_(taps),
      is_strided_(is_strided),
      pairs_(inputs() == 4 ? std::vector{1.0} : std::vector{0.625, 1.5}),
      points_{0} {
  for (const double point : pairs_) points_.insert(points_.end(), {point, -point});
}

double WinogradTransform::divisor(int point) const {
  if (point == inputs() - 1) return 1;
  double result = 1;
  for (const double other : points_) result *= other == points_[point] ? 1 : points_[point] - other;
  return result;
}

std::vector<std::vector<double>> WinogradTransform::evaluation_rows() const {
  if (is_strided_) return {{1, 0, 0}, {0, 1, 0}, {1, 0, 1}, {0, 1, 0}, {0, 0, 1}};
  std::vector rows(inputs(), std::vector<double>(taps_));
  for (int i = 0; i < inputs() - 1; ++i) {
    for (int tap = 0; tap < taps_; ++tap) rows[i][tap] = std::pow(points_[i], tap) / divisor(i);
  }
  rows.back().back() = 1;
  return rows;
}

graph::Value WinogradTransform::evaluation(graph::Graph& graph) const {
  std::vector<graph::Value> rows;
  for (const std::vector<double>& row : evaluation_rows())
    rows.push_back(ops::constant(graph, HostTensor::of(ElementType::f64, {1, taps_}, row)));
  return ops::concat(rows, 0);
}

std::map<int, std::vector<double>> WinogradTransform::recovery() const {
  // Gauss-Jordan elimination on the first points and the last, beside an identity matrix. No pivot is zero, since the
  // points differ.
  std::vector<std::vector<double>> rows = evaluation_rows();
  rows.erase(rows.begin() + taps_ - 1, rows.end() - 1);
  for (int i = 0; i < taps_; ++i) {
    for (int column = 0; column < taps_; ++column) rows[i].push_back(column == i ? 1 : 0);
  }
  for (int pivot = 0; pivot < taps_; ++pivot) {
    const std::vector<double> leader = rows[pivot];
    for (int i = 0; i < taps_; ++i) {
      const double factor = (rows[i][pivot] - (i == pivot ? 1 : 0)) / leader[pivot];
      for (std::size_t column = 0; column < leader.size(); ++column) rows[i][column] -= factor * leader[column];
    }
  }
  std::map<int, std::vector<double>> shares;
  for (int i = 0; i < taps_; ++i) {
    for (const std::vector<double>& tap : rows) shares[i == taps_ - 1 ? inputs() - 1 : i].push_back(tap[taps_ + i]);
  }
  return shares;
}

graph::Value WinogradTransform::weights_1d(graph::Value kernel) const {
  const graph::Value rows = ops::reshape(ops::cast(kernel, ElementType::f64), {taps_, product(kernel.shape(), 1)});
  return ops::reshape(ops::cast(ops::matmul(evaluation(kernel.graph()), rows), ElementType::f32),
                      {inputs(), taps_, kernel.dim(2), kernel.dim(3)});
}

graph::Value WinogradTransform::weights(graph::Value kernel) const {
  const Dim& filters = kernel.dim(3);
  const Dim count = kernel.dim(2) * filters;
  const graph::Value matrix = evaluation(kernel.graph());
  const graph::Value columns =
      ops::matmul(matrix, ops::reshape(ops::cast(kernel, ElementType::f64), {taps_, taps_ * count}));
  const graph::Value both = ops::matmul(matrix, ops::reshape(columns, {inputs(), taps_, count}));
  return ops::reshape(ops::cast(both, ElementType::f32), {kernel.dim(2) * planes(), filters});
}

WinogradTransform::Values WinogradTransform::weight_row_1d(loop::Builder& builder, int row, const Reader& read) const {
  Values values;
  for (int column = 0; column < 3; ++column) {
    if (row == 0 || row == inputs() - 1) {
      values.push_back(builder.let(read(row == 0 ? 0 : 2, column)));
    } else {
      const PrimExpr inner = weighted_sum(builder, {{1, read(1, column)}, {points_[row], read(2, column)}});
      values.push_back(weighted_sum(builder, {{1, read(0, column)}, {points_[row], inner}}));
    }
  }
  return values;
}

WinogradTransform::Values WinogradTransform::weight_row(loop::Builder& builder, const Values& row_1d) const {
  Values result{row_1d[0]};
  for (const double point : pairs_) {
    const PrimExpr even = weighted_sum(builder, {{1, row_1d[0]}, {point * point, row_1d[2]}});
    for (const double signed_point : {point, -point})
      result.push_back(weighted_sum(builder, {{1, even}, {signed_point, row_1d[1]}}));
  }
  result.push_back(row_1d[2]);
  return result;
}

WinogradTransform::Values WinogradTransform::input_1d(loop::Builder& builder, const Values& x) const {
  if (is_strided_) return {builder.let(x[0] - x[2]), x[1], x[2], x[3], builder.let(x[4] - x[2])};
  const auto every_other = [&](double skipped, int first) {
    Terms terms;
    for (const double weight : vanishing_polynomial(pairs_, skipped))
      terms.emplace_back(weight, x[first + 2 * terms.size()]);
    return weighted_sum(builder, terms);
  };
  Values result{every_other(0, 0)};
  for (const double point : pairs_) {
    const PrimExpr even = every_other(point, 2);
    const PrimExpr odd = every_other(point, 1);
    for (const double signed_point : {point, -point})
      result.push_back(weighted_sum(builder, {{1, even}, {signed_point, odd}}));
  }
  result.push_back(every_other(0, 1));
  return result;
}

WinogradTransform::Values WinogradTransform::output_1d(loop::Builder& builder, const Values& x) const {
  if (is_strided_) return {builder.let(x[0] + x[1] + x[2]), builder.let(x[2] + x[3] + x[4])};
  std::vector<Terms> terms(outputs_);
  terms.front().emplace_back(1, x.front());
  terms.back().emplace_back(1, x.back());
  for (std::size_t pair = 0; pair < pairs_.size(); ++pair) {
    const PrimExpr sum = builder.let(x[2 * pair + 1] + x[2 * pair + 2]);
    const PrimExpr difference = builder.let(x[2 * pair + 1] - x[2 * pair + 2]);
    for (int i = 0; i < outputs_; ++i) terms[i].emplace_back(std::pow(pairs_[pair], i), i % 2 == 0 ? sum : difference);
  }
  Values result;
  for (const Terms& each : terms) result.push_back(weighted_sum(builder, each));
  return result;
}

void WinogradTransform::along_both_axes(loop::Builder& builder, Transform1D along_axis, const Reader& read,
                                        const Writer& write) const {
  std::vector<Values> columns;
  for (int column = 0; column < inputs(); ++column) {
    Values values;
    for (int row = 0; row < inputs(); ++row) values.push_back(builder.let(read(row, column)));
    columns.push_back((this->*along_axis)(builder, values));
  }
  for (int row = 0; row < std::ssize(columns[0]); ++row) {
    Values values;
    for (const Values& column : columns) values.push_back(column[row]);
    values = (this->*along_axis)(builder, values);
    for (int column = 0; column < std::ssize(values); ++column) write(row, column, values[column]);
  }
}

void WinogradTransform::input(loop::Builder& builder, const Reader& read, const Writer& write) const {
  along_both_axes(builder, &WinogradTransform::input_1d, read, write);
}

void WinogradTransform::output(loop::Builder& builder, const Reader& read, const Writer& write) const {
  along_both_axes(builder, &WinogradTransform::output_1d, read, write);
}

}  // namespace planish::kernels
