// Where a model's time goes, and how near each step comes to what this machine can do. See docs/profiling.md.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "planish/module.h"

#pragma GCC visibility push(default)
namespace planish {

/// A node of the model's own graph.
struct ModelNode {
  std::string name;     ///< For an ONNX node without one, the name of its first output.
  std::string op_type;  ///< Empty unless the model came from ONNX.
};

/// One kernel call.
struct StepProfile {
  ModelNode node;                ///< The product, pool or reduction, or else the last of `nodes`.
  std::vector<ModelNode> nodes;  ///< The nodes that were fused into the step, `node` included.
  std::string operators;         ///< The step's primitives, as "conv 3x3 + add + maximum".
  std::string algorithm;
  std::string result;  ///< The result's type, as "f32[1,56,56,64]".
  double seconds = 0;  ///< The median over the runs.
  double share_of_time = 0;

  /// What bounds the step: "memory", or arithmetic in "f32", "f64", "bf16" or "int8". Where the inputs' shapes do not
  /// decide the work, this and the three fields that follow are empty. A GPU has only `flops` and `bytes`.
  std::string ceiling = {};
  /// The time at the ceiling over the time taken. Winograd's convolution and paired products can pass 1.
  std::optional<double> share_of_ceiling = {};
  std::optional<double> flops = {};  ///< Of the plain algorithm, in products only.
  std::optional<double> bytes = {};  ///< Read and written, if each element moves once.
};

struct Profile {
  Timing timing;
  std::vector<StepProfile> steps = {};  ///< In the order of the graph JSON's "steps".
  /// The operations a second that were measured, for f32 and for any other arithmetic that a step does.
  std::map<std::string, double> peaks = {};
  /// The bytes a second that were measured, by the bytes that were read again and again.
  std::map<std::int64_t, double> bandwidths = {};

  /// The text that `planish bench --profile` prints. Control characters in names are escaped.
  std::string table() const;
};

/// Times the module for twice `seconds`, and then measures the machine's ceilings, which takes about a second.
Profile profile(const Module& module, const std::vector<NDArray>& inputs, double seconds = 1);

}  // namespace planish
#pragma GCC visibility pop
