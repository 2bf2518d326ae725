#include "compiler/passes/passes.h"
#include "ir/graph/copy.h"
#include "ir/graph/state.h"

namespace planish::passes {

using namespace graph;

GraphPtr narrow_state(const Graph& graph) {
  return copy_graph(graph, [](Graph& next, const Node& old, Node draft) {
    if (old.has(ops::kMayNarrowToAttr)) draft.attributes.set(kElementTypeAttr, old.get(ops::kMayNarrowToAttr));
    return next.add(std::move(draft)).outputs();
  });
}

}  // namespace planish::passes
