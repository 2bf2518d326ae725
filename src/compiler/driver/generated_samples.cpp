// Inputs that stand in for the user's, where an error must be measured without any.
#include "base/convert.h"
#include "base/random.h"
#include "compiler/driver/samples.h"
#include "ir/graph/ops.h"

namespace planish::compiler {
namespace {

/// Follows positions back through views, casts and the select that counts negative ones from the end.
graph::Value origin_of_positions(graph::Value positions) {
  while (positions.node().op->kind == graph::OpKind::view || positions.is(ops::kCast) || positions.is(ops::kSelect))
    positions = positions.node().inputs.back();
  return positions;
}

/// How many values, counted from 0, an input of integers is known to take.
std::int64_t count_of_values(const graph::Graph& graph, graph::Value input) {
  std::optional<std::int64_t> rows;
  for (const graph::Node* node : live_nodes(graph)) {
    if (node->op != &ops::kTake || origin_of_positions(node->inputs[1]) != input) continue;
    const std::int64_t length = graph.typical(node->inputs[0].dim(static_cast<int>(node->get(graph::kAxisAttr))));
    rows = std::min(length, rows.value_or(length));
  }
  const bool is_picture = input.dtype() == ElementType::u8 && input.rank() > 2;
  return rows.value_or(is_picture ? 256 : 2);
}

/// Only the first `noisy_share` of the last axis of a float is noise. The rest is flat, as padding, silence or sky is.
HostTensor generated_input(const graph::Graph& graph, graph::Value input, double noisy_share, Random& random) {
  constexpr std::int64_t kShortestSignal = 32;
  HostTensor tensor(ElementType::f64, evaluate(input.shape(), graph.typical_sizes()));
  const std::span<double> values = tensor.mutable_values<double>();
  if (!is_float(input.dtype())) {
    const std::int64_t count = count_of_values(graph, input);
    for (double& value : values) value = static_cast<double>(random.below(count));
    return convert(tensor, input.dtype());
  }
  const std::int64_t length = tensor.rank() > 0 ? tensor.shape().back() : 1;
  const auto noisy =
      length < kShortestSignal ? length : static_cast<std::int64_t>(noisy_share * static_cast<double>(length));
  constexpr double kFlat = -0.5;
  for (std::int64_t i = 0; i < std::ssize(values); ++i) values[i] = i % length < noisy ? random.uniform(-1, 1) : kFlat;
  return convert(tensor, input.dtype());
}

}  // namespace

std::vector<Sample> generated_samples(const graph::Graph& graph) {
  Random random(0);
  std::vector<Sample> samples;
  for (const double noisy_share : {1.0, 0.25}) {
    Sample& sample = samples.emplace_back();
    for (const auto& [name, value] : graph.inputs())
      sample.push_back({name, generated_input(graph, value, noisy_share, random)});
  }
  return samples;
}

}  // namespace planish::compiler
