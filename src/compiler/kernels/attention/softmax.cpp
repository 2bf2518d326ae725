#include "compiler/kernels/attention/softmax.h"

#include <cmath>
#include <numbers>

#include "ir/graph/ops.h"
#include "ir/loop/vector_math.h"

namespace planish::kernels {

using graph::Reduction;
using graph::Value;
using loop::Expr;

namespace {

/// x, if `node` combines x with its own reduction.
Value beside_its_reduction(const graph::Node& node, const graph::OpDef& op, Reduction kind) {
  if (node.op != &op) return {};
  const graph::Node& reduction = node.inputs[1].node();
  const bool fits = reduction.op->kind == graph::OpKind::reduction && reduction.get(graph::kReductionAttr) == kind &&
                    reduction.inputs[0] == node.inputs[0];
  return fits ? node.inputs[0] : Value();
}

}  // namespace

Value operand_of_softmax(const Kernel& kernel, Value weights) {
  while (weights.is(ops::kReshape)) weights = weights.node().inputs[0];
  const Value powers = beside_its_reduction(weights.node(), ops::kDiv, Reduction::sum);
  if (!powers || powers.dtype() != DType::f32 || !ops::is_function(powers.node(), "exp")) return {};
  const Value centred = powers.node().inputs[0];
  const Value operand = beside_its_reduction(centred.node(), ops::kSub, Reduction::max);
  const auto is_in_rows = [&](Value value) { return std::ranges::count(kernel.group().row_wise, &value.node()) > 0; };
  const bool fits =
      operand && is_in_rows(operand) && is_in_rows(weights.node().inputs[1]) && is_in_rows(centred.node().inputs[1]);
  return fits ? operand : Value();
}

Expr largest_of_row(Kernel& kernel, const Expr& row, const Dim& length) {
  loop::Builder& builder = kernel.builder();
  const int width = static_cast<int>(softmax_margin(kernel));
  const Expr lowest = loop::literal({DType::f32, width}, -INFINITY);
  builder.branch(loop::less(Dim(0), length % width), [&] { builder.store(row, loop::ramp(length, 1, width), lowest); });
  const Expr largest = builder.mutable_variable(lowest, "largest");
  builder.for_each("vector", ceil_div(length, width), [&](const Dim& vector) {
    // A NaN is passed over here, and spoils the sum later.
    const Expr next = builder.let(loop::load(row, loop::ramp(vector * width, 1, width)));
    builder.assign(largest, loop::select(loop::less(largest, next), next, largest));
  });
  return loop::horizontal_max(largest);
}

Expr exponentiate_row(Kernel& kernel, const Expr& row, const Dim& length, const Expr& largest) {
  loop::Builder& builder = kernel.builder();
  const int width = static_cast<int>(softmax_margin(kernel));
  const Expr shift = builder.let(loop::splat(largest, width));
  const Expr total = builder.mutable_variable(loop::literal({DType::f32, width}, 0), "total");
  builder.for_each("vector", ceil_div(length, width), [&](const Dim& vector) {
    const Expr place = loop::ramp(vector * width, 1, width);
    const Expr power =
        builder.let(loop::weight_of(builder, (loop::load(row, place) - shift) * loop::real(std::numbers::log2e)));
    builder.store(row, place, power);
    builder.assign(total, total + power);
  });
  return loop::horizontal_add(total);
}

}  // namespace planish::kernels
