#include "compiler/passes/low_precision.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"
#include "ir/graph/narrow_groups.h"
#include "ir/graph/ops.h"

namespace planish::passes {

using namespace graph;

GraphPtr pad_thin_convolutions(const Graph& graph, bool spares_narrow_groups) {
  constexpr std::int64_t kThinChannels = 15;
  return rewrite(graph, [&](const Node& old, const std::vector<Value>& inputs) -> Value {
    if (old.op != &ops::kConv || ops::is_depthwise(old) || !provably_at_most(inputs[1].dim(-2), kThinChannels))
      return {};
    Window window = old.get(kWindowAttr);
    if (!window.is_padded() || (spares_narrow_groups && ops::has_narrow_groups(old))) return {};
    const Value padded = padded_for(window, inputs[0], ops::scalar_like(inputs[0], 0));
    return ops::conv(padded, inputs[1], window, old.get(ops::kGroupsAttr));
  });
}

}  // namespace planish::passes
