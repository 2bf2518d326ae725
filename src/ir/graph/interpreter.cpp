#include "ir/graph/interpreter.h"

#include "base/convert.h"
#include "base/error.h"
#include "ir/graph/entropy.h"
#include "ir/graph/ops.h"
#include "ir/graph/reference.h"
#include "ir/graph/work_limit.h"

namespace planish::graph {
namespace {

using Schedule = std::map<const Node*, std::vector<Requirement>>;

void check_after(const Node* node, const Schedule& schedule, const SizeValues& sizes) {
  const auto due = schedule.find(node);
  if (due == schedule.end()) return;
  for (const Requirement& requirement : due->second) {
    if (requirement.non_negative.evaluate(sizes) >= 0) continue;
    throw UserError("the inputs{} do not fit the model: {}", node ? "" : "' sizes", requirement.message);
  }
}

Tensor rounded_result(const Tensor& result, DType declared) {
  return result.dtype() == DType::f64 ? convert(result, is_half(declared) ? DType::f32 : declared) : result;
}

/// Holds each tensor only until its last use.
std::vector<Tensor> compute(const std::vector<const Node*>& nodes, const std::vector<Value>& roots,
                            std::map<Value, Tensor> known, SizeValues& sizes, const Schedule& schedule,
                            const Observer& observe = {}) {
  std::map<Value, int> pending_uses;
  for (const Value root : roots) ++pending_uses[root];
  for (const Node* node : nodes) {
    for (const Value input : node->inputs) ++pending_uses[input];
  }
  const auto take = [&](const std::vector<Value>& values) {
    std::vector<Tensor> tensors;
    for (const Value value : values) {
      tensors.push_back(known.at(value));
      if (--pending_uses[value] == 0) known.erase(value);
    }
    return tensors;
  };
  for (const Node* node : nodes) {
    if (known.contains(node->output())) continue;
    std::vector<Tensor> results = node->op->reference({*node, take(node->inputs), sizes});
    for (int i = 0; i < std::ssize(results); ++i) {
      PLANISH_CHECK(results[i].shape() == evaluate(node->types[i].shape, sizes));
      results[i] = rounded_result(results[i], node->types[i].dtype);
      known.emplace(node->output(i), results[i]);
    }
    if (observe && !results.empty()) observe(*node, results[0]);
    check_after(node, schedule, sizes);
  }
  return take(roots);
}

}  // namespace

SizeValues bind_sizes(const Graph& graph, const std::vector<std::pair<DType, Extents>>& inputs) {
  PLANISH_CHECK(inputs.size() == graph.inputs().size());
  SizeValues sizes;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto& [name, value] = graph.inputs()[i];
    const auto& [dtype, shape] = inputs[i];
    bool fits = dtype == value.dtype() && shape.size() == value.shape().size();
    for (int axis = 0; fits && axis < value.rank(); ++axis) {
      if (const std::string* symbol = value.dim(axis).symbol_name()) sizes.emplace(*symbol, shape[axis]);
      fits = value.dim(axis).evaluate(sizes) == shape[axis];
    }
    if (!fits) throw UserError("input '{}': expected {}, got {}", name, value.type().str(), describe(dtype, shape));
  }
  sizes[kRunNumber] = sizes[kEntropy] = sizes[kPast] = 0;
  check_after(nullptr, schedule_requirements(graph), sizes);
  return sizes;
}

SizeValues bind_sizes(const Graph& graph, const std::vector<Tensor>& inputs) {
  std::vector<std::pair<DType, Extents>> types;
  types.reserve(inputs.size());
  for (const Tensor& input : inputs) types.emplace_back(input.dtype(), input.shape());
  return bind_sizes(graph, types);
}

std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& inputs, const Observer& observe) {
  SizeValues sizes = bind_sizes(graph, inputs);
  return interpret_region(graph, inputs, sizes, observe);
}

std::vector<Tensor> interpret_region(const Graph& graph, const std::vector<Tensor>& inputs, SizeValues& sizes,
                                     const Observer& observe) {
  const Schedule schedule = schedule_requirements(graph);
  check_after(nullptr, schedule, sizes);
  std::map<Value, Tensor> known;
  for (std::size_t i = 0; i < inputs.size(); ++i) known.emplace(graph.inputs().at(i).value, inputs[i]);
  std::vector<Value> roots;
  for (const NamedValue& output : graph.outputs()) roots.push_back(output.value);
  return compute(live_nodes(graph), roots, std::move(known), sizes, schedule, observe);
}

Tensor precompute(Value value) {
  PLANISH_CHECK(value.stage() != Stage::run);
  SizeValues none;
  const std::vector<const Node*> nodes = ancestors({value});
  WorkLimit::check_computation(nodes);
  return convert(compute(nodes, {value}, {}, none, {})[0], value.dtype());
}

}  // namespace planish::graph
