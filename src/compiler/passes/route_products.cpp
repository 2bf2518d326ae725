#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"
#include "ir/graph/half_products.h"
#include "ir/graph/ops.h"
#include "ir/graph/stored_weights.h"

namespace planish::passes {

using namespace graph;

GraphPtr route_products(const Graph& graph, const std::string& vendor) {
  const Uses uses(graph);
  std::map<Value, std::vector<Value>> half_operands;  // By product of the old graph.
  return rewrite(graph, [&](const Node& old, const std::vector<Value>& inputs) {
    // Where nothing but a rounding follows a product of halves, the library does that too.
    if (old.op == &ops::kCast && half_operands.contains(old.inputs[0]) && uses.has_one_use(old.inputs[0])) {
      const std::vector<Value>& operands = half_operands.at(old.inputs[0]);
      if (operands[0].dtype() == old.types[0].dtype) return ops::gpu_matmul(vendor, operands[0], operands[1]);
    }
    const bool suits = ops::is_dense_matmul(old) && old.stage == ValueStage::run && is_float(old.types[0].dtype);
    if (!suits) return Value();
    if (is_half(inputs[0].dtype())) {
      half_operands[old.output()] = inputs;
      return ops::widening_gpu_matmul(vendor, inputs[0], inputs[1]);
    }
    return vendor == "cblas" ? ops::cblas_matmul(inputs[0], inputs[1]) : ops::gpu_matmul(vendor, inputs[0], inputs[1]);
  });
}

}  // namespace planish::passes
