#include "ir/graph/copy.h"

namespace planish::graph {

std::vector<Value> copy_nodes(Graph& target, const Graph& source, const std::vector<Value>& arguments,
                              const NodeCopier& copier) {
  std::map<Value, Value> renamed;
  for (std::size_t i = 0; i < source.inputs().size(); ++i) renamed[source.inputs()[i].value] = arguments.at(i);
  const auto in_target = [&](std::vector<Value> values) {
    for (Value& value : values) value = renamed.at(value);
    return values;
  };
  for (const Node* old : live_nodes(source)) {
    if (renamed.contains(old->output())) continue;
    target.label = old->label;
    Node draft{old->op, in_target(old->inputs), old->attributes, old->regions};
    const std::vector<Value> results =
        copier ? copier(target, *old, std::move(draft)) : target.add(std::move(draft)).outputs();
    for (int i = 0; i < std::ssize(results); ++i) renamed[old->output(i)] = results[i];
  }
  return in_target(values_of(source.outputs()));
}

GraphPtr copy_graph(const Graph& source, const NodeCopier& copier) {
  GraphPtr next = source.successor();
  next->label.clear();  // Inputs come from no node of the model.
  for (const auto& [name, value] : source.inputs()) next->add_input(name, value.type());
  const std::vector<Value> results = copy_nodes(*next, source, values_of(next->inputs()), copier);
  for (std::size_t i = 0; i < results.size(); ++i) next->add_output(source.outputs()[i].name, results[i]);
  return next;
}

}  // namespace planish::graph
