#include "ir/graph/gates.h"

#include "ir/graph/interpreter.h"
#include "ir/graph/ops.h"

namespace planish::ops {
namespace {

bool is_constant_number(Value x, float number) {
  return x.stage() == graph::ValueStage::constant && x.dtype() == ElementType::f32 && product(x.shape()) == 1 &&
         precompute(x).values<float>()[0] == number;
}

Value operand_at(Value x, int number) { return x.node().inputs[number]; }

}  // namespace

Value operand_of_sigmoid(Value y, const std::function<bool(Value)>& accepts) {
  const auto is_step = [&](Value step, const OpDef& op) { return step.is(op) && accepts(step); };
  if (!y.is(kDiv)) return {};
  const Value top = operand_at(y, 0);
  const Value bottom = operand_at(y, 1);
  if (!is_step(top, kSelect) || !is_step(bottom, kAdd)) return {};
  const Value is_negative = operand_at(top, 0);
  const Value small = operand_at(top, 1);
  if (!is_step(is_negative, kLess) || !is_function(small.node(), "exp") || !accepts(small)) return {};
  const Value exponent = operand_at(small, 0);
  if (!is_step(exponent, kNeg) || !is_step(operand_at(exponent, 0), kAbs)) return {};
  const Value x = operand_at(operand_at(exponent, 0), 0);
  const bool fits = operand_at(is_negative, 0) == x && operand_at(bottom, 1) == small &&
                    is_constant_number(operand_at(is_negative, 1), 0) && is_constant_number(operand_at(top, 2), 1) &&
                    is_constant_number(operand_at(bottom, 0), 1);
  return fits ? x : Value();
}

bool is_gate(Value y) {
  if (operand_of_sigmoid(y, [](Value /*step*/) { return true; })) return true;
  return y.is(kMinimum) && is_constant_number(operand_at(y, 1), 1) && operand_at(y, 0).is(kMaximum) &&
         is_constant_number(operand_at(operand_at(y, 0), 1), 0);
}

}  // namespace planish::ops
