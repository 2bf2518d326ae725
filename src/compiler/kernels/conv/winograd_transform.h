#pragma once

#include "ir/graph/graph.h"
#include "ir/loop/builder.h"

namespace planish::kernels {

/// The three transforms of Winograd's F(m x m, r x r). They interpolate at 0, at pairs of points p and -p, and at
/// infinity; a pair shares most of its arithmetic.
class WinogradTransform {
 public:
  using Values = std::vector<loop::PrimExpr>;

  /// `outputs` is m and `taps` is r. A patch has m + r - 1 inputs on a side, which must be 4 or 6.
  /// For a stride of 2, m is 2 and r is 3: F(2, 2) on the even pixels and plain products on the odd ones make 5 of 6.
  WinogradTransform(int outputs, int taps, bool is_strided = false);

  int outputs() const { return outputs_; }
  int inputs() const { return (outputs_ - 1) * (is_strided_ ? 2 : 1) + taps_; }
  /// The number of independent matrix products, one for each pair of interpolation points.
  int planes() const { return inputs() * inputs(); }
  std::int64_t plane(int row, int column) const { return std::int64_t{row} * inputs() + column; }

  /// Transforms filters of [r, r, channels, filters] to [planes * channels, filters]. The graph merges repeated calls
  /// for one `kernel`.
  graph::Value weights(graph::Value kernel) const;

  using Reader = std::function<loop::PrimExpr(int row, int column)>;
  using Writer = std::function<void(int row, int column, const loop::PrimExpr&)>;
  void input(loop::Builder& builder, const Reader& read, const Writer& write) const;
  void output(loop::Builder& builder, const Reader& read, const Writer& write) const;
  /// Transforms filters along their first axis only, to [inputs, r, channels, filters].
  graph::Value weights_1d(graph::Value kernel) const;
  /// Computes one row of `weights_1d` from 3 x 3 taps. It is yet to be divided by the `divisor` of the row.
  Values weight_row_1d(loop::Builder& builder, int row, const Reader& read) const;
  /// Computes a row of `weights` from one of `weights_1d`. Each value is yet to be divided by the `divisor` of its
  /// column.
  Values weight_row(loop::Builder& builder, const Values& row_1d) const;
  double divisor(int point) const;
  /// The inverse of the weights' transform along one axis. For r of the points, it gives the point's coefficient in
  /// each tap.
  std::map<int, std::vector<double>> recovery() const;

 private:
  using Transform1D = Values (WinogradTransform::*)(loop::Builder&, const Values&) const;

  /// The weights' transform along one axis: a row for each point.
  std::vector<std::vector<double>> evaluation_rows() const;
  /// The matrix is built from its rows, since a graph merges equal constants only if they are that small.
  graph::Value evaluation(graph::Graph& graph) const;
  Values input_1d(loop::Builder& builder, const Values& x) const;
  Values output_1d(loop::Builder& builder, const Values& x) const;
  void along_both_axes(loop::Builder& builder, Transform1D along_axis, const Reader& read, const Writer& write) const;

  int outputs_;
  int taps_;
  bool is_strided_;
  std::vector<double> pairs_;
  std::vector<double> points_;  ///< The interpolation points other than infinity.
};

}  // namespace planish::kernels
