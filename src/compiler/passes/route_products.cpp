#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"
#include "ir/graph/ops.h"
#include "ir/graph/stored_weights.h"

namespace planish::passes {

using namespace graph;

GraphPtr route_products(const Graph& graph, const std::string& vendor) {
  return rewrite(graph, [&](const Node& old, const std::vector<Value>& inputs) {
    const bool suits = ops::is_dense_matmul(old) && old.stage == ValueStage::run && is_float(old.types[0].dtype);
    if (!suits) return Value();
    return vendor == "cblas" ? ops::cblas_matmul(inputs[0], inputs[1]) : ops::gpu_matmul(vendor, inputs[0], inputs[1]);
  });
}

}  // namespace planish::passes
