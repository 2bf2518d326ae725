#include "graph/ops.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace planish::passes {

using namespace graph;

GraphPtr route_to_cblas(const Graph& graph) {
  return rewrite(graph, [](const Node& old, const std::vector<Value>& inputs) {
    const bool suits = old.op == &ops::kMatmul && old.stage == Stage::run && is_float(old.types[0].dtype);
    return suits ? ops::cblas_matmul(inputs[0], inputs[1]) : Value();
  });
}

}  // namespace planish::passes
