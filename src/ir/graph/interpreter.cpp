#include "ir/graph/interpreter.h"

#include "base/convert.h"
#include "base/error.h"
#include "ir/graph/entropy.h"
#include "ir/graph/ops.h"
#include "ir/graph/reference.h"
#include "ir/graph/sequences.h"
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

HostTensor rounded_result(const HostTensor& result, ElementType declared) {
  return result.dtype() == ElementType::f64 ? convert(result, is_half(declared) ? ElementType::f32 : declared) : result;
}

/// Holds each tensor only until its last use.
std::vector<HostTensor> compute(const std::vector<const Node*>& nodes, const std::vector<Value>& roots,
                                std::map<Value, HostTensor> known, SizeValues& sizes, const Schedule& schedule,
                                const Observer& observe = {}) {
  std::map<Value, int> pending_uses;
  for (const Value root : roots) ++pending_uses[root];
  for (const Node* node : nodes) {
    for (const Value input : node->inputs) ++pending_uses[input];
  }
  const auto take = [&](const std::vector<Value>& values) {
    std::vector<HostTensor> tensors;
    for (const Value value : values) {
      tensors.push_back(known.at(value));
      if (--pending_uses[value] == 0) known.erase(value);
    }
    return tensors;
  };
  for (const Node* node : nodes) {
    if (known.contains(node->output())) continue;
    std::vector<HostTensor> results = node->op->reference({*node, take(node->inputs), sizes});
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

using InputTypes = std::vector<std::pair<ElementType, Extents>>;

InputTypes types_of(const std::vector<HostTensor>& tensors) {
  InputTypes types;
  types.reserve(tensors.size());
  for (const HostTensor& tensor : tensors) types.emplace_back(tensor.dtype(), tensor.shape());
  return types;
}

/// The sequence inputs that a run with `given` inputs leaves to the session.
std::vector<NamedValue> supplied_inputs(const Graph& graph, std::size_t given) {
  return given == graph.inputs().size() ? sequence_inputs(graph) : std::vector<NamedValue>();
}

void size_own_sequence(const std::vector<NamedValue>& supplied, std::int64_t length, SizeValues& sizes) {
  const auto grow = [&](StatePool pool, std::int64_t count) {
    sizes[size_name_of(pool)] = std::max(sizes[size_name_of(pool)], count);
  };
  sizes[kPast] = length;
  sizes[kSequenceCount] = 1;
  sizes[kBlockCount] = ceil_div(length + supplied[0].value.dim(0).evaluate(sizes), kPagePositions);
  grow(StatePool::pages, sizes[kBlockCount]);
  for (const NamedValue& input : supplied) {
    if (role_of(input.value) == SequenceInput::slots) grow(StatePool::slots, 1);
    if (role_of(input.value) == SequenceInput::window_table) grow(StatePool::window_pages, sizes[kBlockCount]);
  }
}

SizeValues sizes_in_session(const Graph& graph, const InputTypes& inputs, const SessionState& session) {
  const std::vector<NamedValue> expected = batched_inputs(graph);
  PLANISH_CHECK(inputs.size() == graph.inputs().size() || inputs.size() == expected.size());
  SizeValues sizes;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto& [name, value] = expected[i];
    const auto& [dtype, shape] = inputs[i];
    bool fits = dtype == value.dtype() && shape.size() == value.shape().size();
    for (int axis = 0; fits && axis < value.rank(); ++axis) {
      if (const std::string* symbol = value.dim(axis).symbol_name()) sizes.emplace(*symbol, shape[axis]);
      fits = value.dim(axis).evaluate(sizes) == shape[axis];
    }
    if (!fits) throw UserError("input '{}': expected {}, got {}", name, value.type().str(), describe(dtype, shape));
  }
  sizes[kRunNumber] = sizes[kEntropy] = sizes[kPast] = 0;
  for (const StatePool pool : kStatePools)
    sizes[size_name_of(pool)] = session.pool_sizes.contains(pool) ? session.pool_sizes.at(pool) : 0;
  if (const std::vector<NamedValue> supplied = supplied_inputs(graph, inputs.size()); !supplied.empty())
    size_own_sequence(supplied, session.length, sizes);
  check_after(nullptr, schedule_requirements(graph), sizes);
  return sizes;
}

}  // namespace

SizeValues bind_sizes(const Graph& graph, const std::vector<std::pair<ElementType, Extents>>& inputs) {
  return sizes_in_session(graph, inputs, {});
}

SizeValues bind_sizes(const Graph& graph, const std::vector<HostTensor>& inputs) {
  return bind_sizes(graph, types_of(inputs));
}

RunStart start_run(const Graph& graph, const std::vector<HostTensor>& inputs, const SessionState& session) {
  RunStart start{sizes_in_session(graph, types_of(inputs), session)};
  const std::vector<NamedValue> expected = batched_inputs(graph);
  for (std::size_t i = 0; i < inputs.size(); ++i) start.values.emplace(expected[i].value, inputs[i]);
  for (const Node& node : graph.nodes()) {
    if (node.op != &ops::kState && node.op != &ops::kSequenceInput) continue;
    // The reference gives zeros for a state, and the session's own sequence for a sequence input.
    HostTensor& tensor =
        start.values.emplace(node.output(), node.op->reference({node, {}, start.sizes})[0]).first->second;
    const auto held = session.tensors.find(node.get(kNameAttr));
    if (node.op != &ops::kState || held == session.tensors.end()) continue;
    // Compiled code may hold a state in a lower precision.
    const HostTensor contents = convert(held->second, tensor.dtype());
    PLANISH_CHECK(contents.size() <= tensor.size());
    std::ranges::copy(contents.buffer().bytes(), tensor.mutable_data());
  }
  return start;
}

std::vector<HostTensor> interpret(const Graph& graph, const std::vector<HostTensor>& inputs, const Observer& observe) {
  SessionState session;
  return interpret(graph, inputs, session, observe);
}

std::vector<HostTensor> interpret(const Graph& graph, const std::vector<HostTensor>& inputs, SessionState& session,
                                  const Observer& observe) {
  auto [sizes, known] = start_run(graph, inputs, session);
  std::vector<Value> roots = values_of(graph.outputs());
  const std::vector<const Node*> nodes = live_nodes(graph);
  for (const Node* node : nodes) {
    if (node->op == &ops::kCommitState) roots.push_back(node->output());
  }
  std::vector<HostTensor> results =
      compute(nodes, roots, std::move(known), sizes, schedule_requirements(graph), observe);

  for (std::size_t i = graph.outputs().size(); i < roots.size(); ++i)
    session.tensors[ops::state_type(roots[i]).name] = results[i];
  for (const StatePool pool : kStatePools) session.pool_sizes[pool] = sizes.at(size_name_of(pool));
  if (const std::vector<NamedValue> supplied = supplied_inputs(graph, inputs.size()); !supplied.empty())
    session.length += supplied[0].value.dim(0).evaluate(sizes);
  results.resize(graph.outputs().size());
  return results;
}

std::vector<HostTensor> interpret_region(const Graph& graph, const std::vector<HostTensor>& inputs, SizeValues& sizes,
                                         const Observer& observe) {
  const Schedule schedule = schedule_requirements(graph);
  check_after(nullptr, schedule, sizes);
  std::map<Value, HostTensor> known;
  for (std::size_t i = 0; i < inputs.size(); ++i) known.emplace(graph.inputs().at(i).value, inputs[i]);
  return compute(live_nodes(graph), values_of(graph.outputs()), std::move(known), sizes, schedule, observe);
}

HostTensor precompute(Value value) {
  PLANISH_CHECK(value.stage() != ValueStage::run);
  SizeValues none;
  const std::vector<const Node*> nodes = ancestors({value});
  WorkLimit::check_computation(nodes);
  return convert(compute(nodes, {value}, {}, none, {})[0], value.dtype());
}

}  // namespace planish::graph
