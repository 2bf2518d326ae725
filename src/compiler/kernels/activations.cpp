#include "compiler/kernels/activations.h"

#include "ir/graph/gates.h"
#include "ir/graph/ops.h"
#include "ir/loop/table_math.h"

namespace planish::kernels {

using graph::Value;
using loop::PrimExpr;

PrimExpr fast_activation(Kernel& kernel, Evaluator& evaluator, const graph::Node& node, const Shape& index) {
  if (node.types[0].dtype != ElementType::f32) return {};
  loop::Builder& builder = evaluator.builder();
  const auto has_tables = [&](const PrimExpr& x) {
    return kernel.target().scales_by_powers() && !kernel.target().has_gpu() && loop::suits_table_math(x);
  };
  if (ops::is_function(node, "erf")) {
    const PrimExpr x = evaluator.read(node.inputs[0], index);
    return has_tables(x) ? loop::erf_by_table(builder, x) : PrimExpr();
  }
  if (ops::is_function(node, "tanh")) {
    const PrimExpr x = evaluator.read(node.inputs[0], index);
    return has_tables(x) ? loop::tanh_by_table(builder, x) : PrimExpr();
  }
  if (ops::is_function(node, "exp")) {
    const Value exponent = node.inputs[0];
    const PrimExpr x = evaluator.read(exponent, index);
    if (has_tables(x)) return loop::exp_by_table(builder, x);
    // Sigmoid and softplus take exp(-|x|), which cannot overflow.
    const bool is_non_positive = exponent.is(ops::kNeg) && exponent.node().inputs[0].is(ops::kAbs);
    return is_non_positive ? loop::exp_of_non_positive(builder, x) : PrimExpr();
  }
  if (kernel.options().exact || kernel.target().has_gpu()) return {};
  const auto is_computed_here = [&](Value step) { return kernel.computes(step) && !kernel.substitutes.contains(step); };
  const Value operand = ops::operand_of_sigmoid(node.output(), is_computed_here);
  if (!operand) return {};
  // The form e^x / (e^x + 1) needs no test of the sign. From this x on it rounds to 1, so clamping x there prevents an
  // overflow and changes no result.
  constexpr double kSaturated = 20;
  const PrimExpr x = evaluator.read(operand, index);
  const PrimExpr power =
      builder.let(has_tables(x) ? loop::exp_by_table(builder, x, kSaturated)
                                : loop::exp_of_non_positive(builder, loop::minimum(x, loop::real(kSaturated))));
  return power / (power + loop::real(1));
}

}  // namespace planish::kernels
