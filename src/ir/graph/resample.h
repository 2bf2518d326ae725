// Resampling on a grid: along each of some axes, an output is a weighted sum of a few inputs, or a copy of one.
#pragma once

#include "ir/graph/op.h"

namespace planish::ops {

extern const graph::OpDef kResample;

/// How one axis is resampled. Both tables are [taps, outputs].
struct ResampledAxis {
  int axis;
  graph::Value positions;     ///< i64, and within the axis.
  graph::Value weights = {};  ///< Floats. Without weights on any axis, there is one tap, which is copied.
};

/// Each product and each sum is rounded, in the order of the taps and with no fused multiply-add. A picture of bytes
/// has many results halfway between two integers, and must round alike on every CPU and in the interpreter.
///
/// The axes are in ascending order. With weights the result has their type, to which `x` is converted. Each result
/// reads the product of the axes' taps, so more than two axes are best resampled by several nodes.
graph::Value resample(graph::Value x, const std::vector<ResampledAxis>& axes);

/// One resampled axis of a node. The node holds the tables flattened along that axis, so that a transposition can be
/// moved past it.
struct ResampleTaps {
  /// In ascending order of the axes.
  static std::vector<ResampleTaps> of(const graph::Node& node);

  /// Where the tables have the entry for a tap of an output.
  Shape entry(const Dim& tap, const Dim& output) const;

  int axis;
  Dim count;
  Dim outputs;
  graph::Value positions;
  graph::Value weights;
};

/// Returns whether `node` is a resampling that only copies whole rows, and so is as cheap to fuse as any lookup.
bool copies_whole_rows(const graph::Node& node);

}  // namespace planish::ops
