#include "compiler/passes/allow_rounding.h"

#include "compiler/passes/rewrite.h"

namespace planish::passes {

using namespace graph;

GraphPtr allow_rounding(const Graph& graph, const std::function<bool(const Node&)>& gain) {
  return rewrite(graph, [&](const Node& old, const std::vector<Value>& inputs) -> Value {
    if (old.stage != ValueStage::run || !gain(old)) return {};
    Node marked{old.op, inputs, old.attributes, old.regions};
    marked.attributes.set(kMayRoundAttr, true);
    return inputs[0].graph().add(std::move(marked)).output();
  });
}

}  // namespace planish::passes
