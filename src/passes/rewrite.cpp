#include "passes/rewrite.h"

#include "base/error.h"

namespace planish::passes {

using namespace graph;

GraphPtr rewrite(const Graph& graph, const Rule& rule) {
  GraphPtr next = graph.successor();
  std::map<Value, Value> renamed;
  for (const NamedValue& input : graph.inputs()) renamed[input.value] = next->add_input(input.name, input.value.type());
  for (const Node* old : live_nodes(graph)) {
    if (renamed.contains(old->output())) continue;
    next->label = old->label;
    std::vector<Value> inputs;
    inputs.reserve(old->inputs.size());
    for (const Value input : old->inputs) inputs.push_back(renamed.at(input));
    if (const Value replacement = !inputs.empty() && old->types.size() == 1 ? rule(*old, inputs) : Value()) {
      PLANISH_CHECK(replacement.type() == old->types[0]);
      renamed[old->output()] = replacement;
      continue;
    }
    const Node& copy = next->add({old->op, inputs, old->attributes, old->regions});
    for (int i = 0; i < std::ssize(copy.types); ++i) renamed[old->output(i)] = copy.output(i);
  }
  for (const NamedValue& output : graph.outputs()) next->add_output(output.name, renamed.at(output.value));
  return next;
}

Value with_inputs(const Node& old, std::vector<Value> inputs) {
  Graph& graph = inputs.at(0).graph();
  return graph.add({old.op, std::move(inputs), old.attributes, old.regions}).output();
}

}  // namespace planish::passes
