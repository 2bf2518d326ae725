// The int8 forms of products and embedding tables, and the pass that gives each layer the form that a plan names.
#pragma once

#include "compiler/passes/int8_plan.h"
#include "compiler/passes/low_precision.h"

namespace planish::passes {

/// Weights as whole numbers, each of which stands for itself times a scale.
struct Int8Weights {
  graph::Value levels;  ///< In f32.
  graph::Value scale;
};
/// Rounds to signed numbers of `bits`. The elements along `axes` share a scale. A product that sums `depth` of them
/// times bytes gets fewer levels if it could otherwise overflow i32.
Int8Weights round_weights(graph::Value weights, const Extents& axes, std::int64_t bits, std::int64_t depth);

/// Returns whether the nodes that compute `value` show that it cannot be negative, as after a ReLU.
bool is_never_negative(graph::Value value);

/// `ranges` has an f32[3, channels] for each operand: the least, the greatest and the mean of its values.
std::unique_ptr<OperandCoding> calibrated_int8_coding(const std::vector<HostTensor>& ranges, std::int64_t weight_bits);
/// Finds a scale in each run: for each row of a matmul's operand, and for each image of a convolution's.
std::unique_ptr<OperandCoding> dynamic_int8_coding(std::int64_t weight_bits);

/// The nodes that take whole rows from a table of f32 that is known before the run.
std::vector<const graph::Node*> find_table_lookups(const graph::Graph& graph);
/// Returns whether a lookup's table holds no NaN or infinity, either of which would turn its whole row into NaN in
/// int8.
bool has_finite_table(const graph::Node& lookup);

/// All that a model's int8 form depends on, besides the plan.
struct Int8Layers {
  std::vector<LowPrecisionOperand> operands;
  std::vector<HostTensor> ranges;
  std::int64_t weight_bits;
};

graph::GraphPtr apply_int8_plan(const graph::Graph& graph, const Int8Layers& layers, const Int8Plan& plan);

/// Computes each layer both in int8 and in f32, so that one compilation can try any plan. The graph's last input, a
/// vector of bool, says which results to take from int8: first for each operand, and then for each table lookup.
graph::GraphPtr switch_int8_layers(const graph::Graph& graph, const Int8Layers& layers, bool is_calibrated);

}  // namespace planish::passes
