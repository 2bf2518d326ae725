#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"
#include "ir/graph/ops.h"

namespace planish::passes {

using namespace graph;

GraphPtr nest_concats(const Graph& graph) {
  std::map<std::pair<std::int64_t, std::vector<Value>>, Value> existing;
  return rewrite(graph, [&](const Node& old, const std::vector<Value>& inputs) -> Value {
    if (old.op != &ops::kConcat) return {};
    const auto axis = old.get(kAxisAttr);
    std::vector<Value> parts = inputs;
    for (auto end = inputs.end(); end - inputs.begin() > 1; --end) {
      const auto prefix = existing.find({axis, {inputs.begin(), end}});
      if (prefix == existing.end()) continue;
      parts = {prefix->second};
      parts.insert(parts.end(), end, inputs.end());
      break;
    }
    return existing[{axis, inputs}] = ops::concat(parts, static_cast<int>(axis));
  });
}

}  // namespace planish::passes
