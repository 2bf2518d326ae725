#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"
#include "ir/graph/ops.h"

namespace planish::passes {

using namespace graph;

namespace {

/// The operand of `value`, if that is a reduction of this kind.
Value reduced_by(Value value, Reduction kind) {
  return value.is(ops::kReduce) && value.node().get(kReductionAttr) == kind ? value.node().inputs[0] : Value();
}

}  // namespace

GraphPtr refine_log_softmax(const Graph& graph) {
  // Looks for log(sum(exp(x - max(x)))), with the same x twice and the same axes in both reductions.
  return rewrite(graph, [](const Node& old, const std::vector<Value>& inputs) -> Value {
    const Value total = inputs[0];
    const Value powers = ops::is_function(old, "log") ? reduced_by(total, Reduction::sum) : Value();
    if (!powers || !ops::is_function(powers.node(), "exp") || !powers.node().inputs[0].is(ops::kSub)) return {};
    const Value shifted = powers.node().inputs[0];
    const Value peak = shifted.node().inputs[1];
    if (reduced_by(peak, Reduction::max) != shifted.node().inputs[0] || peak.shape() != total.shape()) return {};
    Extents axes;
    for (int axis = 0; axis < total.rank(); ++axis) {
      if (total.dim(axis) != shifted.dim(axis)) axes.push_back(axis);
    }
    return ops::log_of_exponentials(shifted, axes);
  });
}

}  // namespace planish::passes
