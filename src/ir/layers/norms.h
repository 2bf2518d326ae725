// Normalisation layers: layer norm, RMS norm and batch norm.
#pragma once

#include "ir/graph/graph.h"

namespace planish::layers {

/// The result of `normalize`, with the statistics that ONNX's operators also return. Those keep the rank.
struct Normalized {
  graph::Value value;
  graph::Value mean;
  graph::Value inverse_deviation;
};

/// Scales `x` to a mean square of one over `axes`. If `centred`, it first subtracts the mean.
Normalized normalize(graph::Value x, const Extents& axes, double epsilon, bool centred = true);
/// The same for an `epsilon` of rank 0 that need not be known before the run.
Normalized normalize(graph::Value x, const Extents& axes, graph::Value epsilon, bool centred = true);

/// Both normalise the last axis. `bias` may be missing.
graph::Value rms_norm(graph::Value x, graph::Value gain, double epsilon);
graph::Value layer_norm(graph::Value x, graph::Value gain, graph::Value bias, double epsilon);

/// With given statistics, which broadcast against `x`, as the gain and the bias do.
graph::Value batch_norm(graph::Value x, graph::Value gain, graph::Value bias, graph::Value mean, graph::Value variance,
                        double epsilon);

}  // namespace planish::layers
