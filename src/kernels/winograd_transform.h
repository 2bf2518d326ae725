#pragma once

#include "graph/graph.h"
#include "loop/builder.h"

namespace planish::kernels {

/// The three transforms of Winograd's F(m x m, 3 x 3). They interpolate at 0, at pairs of points p and -p, and at
/// infinity; a pair shares most of its arithmetic.
class WinogradTransform {
 public:
  using Values = std::vector<loop::Expr>;

  /// `outputs` is m: 2 or 4.
  explicit WinogradTransform(int outputs);

  int outputs() const { return outputs_; }
  int inputs() const { return outputs_ + 2; }
  /// The number of independent products.
  int planes() const { return inputs() * inputs(); }

  /// [3, 3, channels, filters] to [planes * channels, filters].
  graph::Value weights(graph::Value kernel) const;

  using Reader = std::function<loop::Expr(int row, int column)>;
  using Writer = std::function<void(int row, int column, const loop::Expr&)>;
  void input(loop::Builder& builder, const Reader& read, const Writer& write) const;
  void output(loop::Builder& builder, const Reader& read, const Writer& write) const;
  /// One row of what `weights` gives, from the nine taps. Each value is yet to be divided by the `divisor` of its row
  /// and that of its column.
  Values weight_row(loop::Builder& builder, int row, const Reader& read) const;
  double divisor(int point) const;

 private:
  using Line = Values (WinogradTransform::*)(loop::Builder&, const Values&) const;

  Values input_line(loop::Builder& builder, const Values& x) const;
  Values output_line(loop::Builder& builder, const Values& x) const;
  void along_both_axes(loop::Builder& builder, Line line, const Reader& read, const Writer& write) const;

  int outputs_;
  std::vector<double> pairs_;
  std::vector<double> points_;  ///< All but infinity.
};

}  // namespace planish::kernels
