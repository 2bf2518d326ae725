#include <map>

#include "compiler/passes/passes.h"
#include "ir/graph/state.h"

namespace planish::passes {

using namespace graph;

/// A rule of `rewrite` must keep its node's type, so this pass copies the graph itself.
GraphPtr narrow_state(const Graph& graph) {
  GraphPtr next = graph.successor();
  std::map<Value, Value> renamed;
  for (const NamedValue& input : graph.inputs()) renamed[input.value] = next->add_input(input.name, input.value.type());
  for (const Node* old : live_nodes(graph)) {
    if (renamed.contains(old->output())) continue;
    Node node{old->op, old->inputs, old->attributes, old->regions};
    for (Value& input : node.inputs) input = renamed.at(input);
    if (old->has(ops::kMayNarrowToAttr)) node.attributes.set(kElementTypeAttr, old->get(ops::kMayNarrowToAttr));
    next->label = old->label;
    const Node& copy = next->add(std::move(node));
    for (int i = 0; i < std::ssize(copy.types); ++i) renamed[old->output(i)] = copy.output(i);
  }
  for (const NamedValue& output : graph.outputs()) next->add_output(output.name, renamed.at(output.value));
  return next;
}

}  // namespace planish::passes
