#include "ir/layers/mlp.h"

#include "ir/graph/arithmetic.h"

namespace planish::layers {

using graph::Value;

Value gated_mlp(Value x, const UnaryLayer& gate, const UnaryLayer& up, const UnaryLayer& down,
                const UnaryLayer& activation) {
  // Both products come before the activation, so that it becomes part of the second one's epilogue.
  const Value gates = gate(x);
  const Value hidden = up(x);
  return down(hidden * activation(gates));
}

}  // namespace planish::layers
