// Judges each kernel of a compiled model on the inputs that it really had.
#pragma once

#include "compiler/driver/pipeline.h"
#include "verify/observed_run.h"

namespace planish::verify {

struct LayerVerdict {
  std::string name;                ///< The model's name for the kernel's main node.
  std::vector<std::string> nodes;  ///< Its names for all that were fused.
  std::string operators;
  std::string algorithm;
  std::string type;
  std::string bound_by;  ///< What scales the bound, where that is not the result's own terms.
  /// Of the element that used the most of its bound.
  std::int64_t element = 0;
  double expected = 0;
  double actual = 0;
  double bound = 0;
  double share = 0;            ///< Its error over its bound.
  double mean_share = 0;       ///< The root mean square of errors over their bounds on average, where TOSA limits that.
  std::int64_t unbounded = 0;  ///< Elements of which nothing can be said, such as those that NaN or overflow reach.
  std::string objection;       ///< Empty if it is within bounds.
};

/// `optimized` is what the passes made of `source`. Layers come in the order in which they run.
/// With `suspects_passes`, a layer is also blamed if it is the first whose result the source's nodes do not have.
std::vector<LayerVerdict> judge_layers(const graph::Graph& source, graph::GraphPtr optimized,
                                       const compiler::Options& options, const TrialInputs& trial, int threads,
                                       bool suspects_passes);

}  // namespace planish::verify
