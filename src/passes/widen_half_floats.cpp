#include "graph/language.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace planish::passes {

using namespace graph;

GraphPtr widen_half_floats(const Graph& graph, const std::function<bool(const Node&)>& keeps) {
  return rewrite(graph, [&](const Node& old, std::vector<Value> inputs) -> Value {
    const OpKind kind = old.op->kind;
    const bool computes = kind == OpKind::elementwise || kind == OpKind::reduction || kind == OpKind::contraction;
    if (!computes || old.op == &ops::kCast || old.op == &ops::kBitCast || ops::reads_stored_weights(old) ||
        std::ranges::none_of(inputs, is_half, &Value::dtype) || keeps(old))
      return {};
    for (Value& input : inputs) {
      if (is_half(input.dtype())) input = ops::cast(input, DType::f32);
    }
    return ops::cast(with_inputs(old, std::move(inputs)), old.types[0].dtype);
  });
}

}  // namespace planish::passes
