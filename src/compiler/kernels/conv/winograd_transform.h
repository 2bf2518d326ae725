#pragma once

#include "ir/graph/graph.h"
#include "ir/loop/builder.h"

namespace planish::kernels {

/// The three transforms of Winograd's F(m x m, r x r). They interpolate at 0, at pairs of points p and -p, and at
/// infinity; a pair shares most of its arithmetic.
class WinogradTransform {
 public:
  using Values = std::vector<loop::Expr>;

  /// `outputs` is m and `taps` is r. A patch has m + r - 1 inputs on a side, which must be 4 or 6.
  /// For a stride of 2, m is 2 and r is 3: F(2, 2) on the even pixels and plain products on the odd ones make 5 of 6.
  WinogradTransform(int outputs, int taps, bool is_strided = false);

  int outputs() const { return outputs_; }
  int inputs() const { return (outputs_ - 1) * (is_strided_ ? 2 : 1) + taps_; }
  /// The number of independent products.
  int planes() const { return inputs() * inputs(); }
  std::int64_t plane(int row, int column) const { return std::int64_t{row} * inputs() + column; }

  /// [r, r, channels, filters] to [planes * channels, filters].
  /// The same kernel always gives the same value.
  graph::Value weights(graph::Value kernel) const;

  using Reader = std::function<loop::Expr(int row, int column)>;
  using Writer = std::function<void(int row, int column, const loop::Expr&)>;
  void input(loop::Builder& builder, const Reader& read, const Writer& write) const;
  void output(loop::Builder& builder, const Reader& read, const Writer& write) const;
  /// The same along the first axis only: [inputs, r, channels, filters].
  graph::Value lines(graph::Value kernel) const;
  /// One row of `lines`, from 3 x 3 taps. It is yet to be divided by the `divisor` of the row.
  Values weight_line(loop::Builder& builder, int row, const Reader& read) const;
  /// From a row of `lines`, one of `weights`. Each value is yet to be divided by the `divisor` of its column.
  Values weight_row(loop::Builder& builder, const Values& line) const;
  double divisor(int point) const;
  /// Undoes the weights' transform along one axis. For each of as many points as there are taps, its share in each tap.
  std::map<int, std::vector<double>> recovery() const;

 private:
  using Line = Values (WinogradTransform::*)(loop::Builder&, const Values&) const;

  /// The weights' transform along one axis: a row for each point.
  std::vector<std::vector<double>> evaluation_rows() const;
  /// The matrix is built from its rows, since a graph merges equal constants only if they are that small.
  graph::Value evaluation(graph::Graph& graph) const;
  Values input_line(loop::Builder& builder, const Values& x) const;
  Values output_line(loop::Builder& builder, const Values& x) const;
  void along_both_axes(loop::Builder& builder, Line line, const Reader& read, const Writer& write) const;

  int outputs_;
  int taps_;
  bool is_strided_;
  std::vector<double> pairs_;
  std::vector<double> points_;  ///< All but infinity.
};

}  // namespace planish::kernels
