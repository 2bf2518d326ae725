// Which convolutions the channelwise generator computes as several depthwise passes, and their weights as it reads
// them.
#pragma once

#include "compiler/kernels/evaluator.h"

namespace planish::kernels {

/// True for a convolution with narrow groups or very few filters, which would leave most of a product's lanes empty.
bool suits_depthwise_passes(const graph::Node& conv, const KernelOptions& options);

/// A convolution with groups of G channels is the sum of G depthwise passes. After each, the accumulators rotate
/// by one lane within their group, and so meet each of the group's inputs. Unlike weights that are filled up
/// with zeros, that wastes no product, and keeps a NaN to its own group.
///
/// A convolution without groups takes a pass for each filter.
class ChannelwiseWeights : KernelWriter {
 public:
  ChannelwiseWeights(Kernel& kernel, const graph::Node& conv);

  /// The vector for the input's `channel` and those after it.
  loop::PrimExpr load(const Dim& pass, const Shape& tap, const Dim& channel, const Lanes& lanes) const;

 private:
  bool is_packed_;  ///< As [line of channels, pass, taps..., channel of the line], which is read in order.
  View view_;
};

}  // namespace planish::kernels
