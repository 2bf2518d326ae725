#include "compiler/passes/passes.h"
#include "ir/graph/copy.h"
#include "ir/graph/state.h"

namespace planish::passes {

using namespace graph;

GraphPtr low_precision_state(const Graph& graph) {
  return copy_graph(graph, [](Graph& next, const Node& old, Node draft) {
    if (old.has(ops::kLowPrecisionAttr)) draft.attributes.set(kElementTypeAttr, old.get(ops::kLowPrecisionAttr));
    return next.add(std::move(draft)).outputs();
  });
}

}  // namespace planish::passes
