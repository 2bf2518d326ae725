#include "compiler/passes/rewrite.h"

#include "base/error.h"
#include "ir/graph/copy.h"
#include "ir/graph/ops.h"

namespace planish::passes {

using namespace graph;

GraphPtr rewrite(const Graph& graph, const Rule& rule) {
  return copy_graph(graph, [&](Graph& next, const Node& old, Node draft) {
    const Value replacement = !old.inputs.empty() && old.types.size() == 1 ? rule(old, draft.inputs) : Value();
    if (!replacement) return next.add(std::move(draft)).outputs();
    PLANISH_CHECK(replacement.dtype() == old.types[0].dtype && next.are_equal(replacement.shape(), old.types[0].shape));
    return std::vector{ops::reshape(replacement, old.types[0].shape)};
  });
}

GraphPtr rewrite_regions(const Graph& graph, const std::function<GraphPtr(const Graph&)>& pass) {
  return copy_graph(graph, [&](Graph& next, const Node& /*old*/, Node draft) {
    for (auto& region : draft.regions) region = pass(*region);
    return next.add(std::move(draft)).outputs();
  });
}

Value with_inputs(const Node& old, std::vector<Value> inputs) {
  Graph& graph = inputs.at(0).graph();
  return graph.add({old.op, std::move(inputs), old.attributes, old.regions}).output();
}

Value viewed(Value value, const std::vector<const Node*>& views) {
  for (const Node* view : views) value = with_inputs(*view, {value});
  return value;
}

}  // namespace planish::passes
