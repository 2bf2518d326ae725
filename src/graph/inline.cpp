#include "graph/inline.h"

#include "base/error.h"
#include "graph/interpreter.h"
#include "graph/op.h"
#include "graph/routine.h"

namespace planish::graph {
namespace {

void pin(Shape& shape, const SizeValues& sizes) {
  for (Dim& size : shape) size = size.evaluate(sizes);
}

std::shared_ptr<const Routine> pinned(Routine routine, const SizeValues& sizes) {
  loop::Builder builder;
  for (const auto& [name, value] : sizes) builder.define(name, Dim(value));
  builder.splice(routine.body);
  routine.body = builder.finish();
  for (Routine::Scratch& scratch : routine.scratch) scratch.count = scratch.count.evaluate(sizes);
  return std::make_shared<const Routine>(std::move(routine));
}

Attributes pinned(Attributes attributes, const SizeValues& sizes) {
  for (auto& [name, attribute] : attributes) {
    if (auto* shape = std::get_if<Shape>(&attribute)) pin(*shape, sizes);
    if (auto* window = std::get_if<Window>(&attribute)) {
      pin(window->pads_before, sizes);
      pin(window->pads_after, sizes);
    }
    if (auto* routine = std::get_if<std::shared_ptr<const Routine>>(&attribute)) *routine = pinned(**routine, sizes);
  }
  return attributes;
}

}  // namespace

std::vector<Value> inline_graph(Graph& graph, const Graph& callee, const std::vector<Value>& arguments) {
  if (arguments.size() != callee.inputs().size()) {
    throw UserError("the model has {} inputs, but {} were given", callee.inputs().size(), arguments.size());
  }
  std::vector<std::pair<DType, Extents>> types;
  std::map<Value, Value> renamed;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    types.emplace_back(arguments[i].dtype(), evaluate(arguments[i].shape(), {}));
    renamed.emplace(callee.inputs()[i].value, arguments[i]);
  }
  const SizeValues sizes = bind_sizes(callee, types);
  for (const Node* old : live_nodes(callee)) {
    if (renamed.contains(old->output())) continue;
    if (old->op->kind == OpKind::control) {
      throw UserError(
          "node '{}' branches, loops or checks data, so the model cannot be a lazy operation; "
          "call it with evaluated arrays",
          old->label);
    }
    Node node{old->op, {}, pinned(old->attributes, sizes), old->regions};
    for (const Value input : old->inputs) node.inputs.push_back(renamed.at(input));
    graph.label = old->label;
    const Node& copy = graph.add(std::move(node));
    for (int i = 0; i < std::ssize(copy.types); ++i) renamed.emplace(old->output(i), copy.output(i));
  }
  graph.label.clear();
  std::vector<Value> outputs;
  for (const NamedValue& output : callee.outputs()) outputs.push_back(renamed.at(output.value));
  return outputs;
}

}  // namespace planish::graph
