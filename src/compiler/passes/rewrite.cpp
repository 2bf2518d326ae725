#include "compiler/passes/rewrite.h"

#include "base/error.h"
#include "ir/graph/ops.h"

namespace planish::passes {

using namespace graph;

namespace {

GraphPtr rebuild(const Graph& graph, const Rule& rule, const std::function<GraphPtr(const Graph&)>& region_pass) {
  GraphPtr next = graph.successor();
  next->label.clear();  // Inputs come from no node of the model.
  std::map<Value, Value> renamed;
  for (const NamedValue& input : graph.inputs()) renamed[input.value] = next->add_input(input.name, input.value.type());
  for (const Node* old : live_nodes(graph)) {
    if (renamed.contains(old->output())) continue;
    next->label = old->label;
    std::vector<Value> inputs;
    inputs.reserve(old->inputs.size());
    for (const Value input : old->inputs) inputs.push_back(renamed.at(input));
    if (const Value replacement = !inputs.empty() && old->types.size() == 1 ? rule(*old, inputs) : Value()) {
      PLANISH_CHECK(replacement.dtype() == old->types[0].dtype &&
                    next->are_equal(replacement.shape(), old->types[0].shape));
      renamed[old->output()] = ops::reshape(replacement, old->types[0].shape);
      continue;
    }
    std::vector<std::shared_ptr<Graph>> regions = old->regions;
    for (std::size_t i = 0; region_pass && i < regions.size(); ++i) regions[i] = region_pass(*regions[i]);
    const Node& copy = next->add({old->op, inputs, old->attributes, regions});
    for (int i = 0; i < std::ssize(copy.types); ++i) renamed[old->output(i)] = copy.output(i);
  }
  for (const NamedValue& output : graph.outputs()) next->add_output(output.name, renamed.at(output.value));
  return next;
}

}  // namespace

GraphPtr rewrite(const Graph& graph, const Rule& rule) { return rebuild(graph, rule, {}); }

GraphPtr rewrite_regions(const Graph& graph, const std::function<GraphPtr(const Graph&)>& pass) {
  return rebuild(graph, [](const Node&, const std::vector<Value>&) { return Value(); }, pass);
}

Value with_inputs(const Node& old, std::vector<Value> inputs) {
  Graph& graph = inputs.at(0).graph();
  return graph.add({old.op, std::move(inputs), old.attributes, old.regions}).output();
}

}  // namespace planish::passes
