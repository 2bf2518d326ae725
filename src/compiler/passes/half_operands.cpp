#include "compiler/passes/half_operands.h"

#include "ir/graph/attention.h"
#include "ir/graph/interpreter.h"
#include "ir/graph/stored_weights.h"

namespace planish::passes {

using namespace graph;

namespace {

bool pads_with_zero(const Node& node) {
  if (node.op != &ops::kPad) return false;
  const Value fill = node.inputs[1];
  return fill.dtype() == ElementType::f32 && fill.stage() == ValueStage::constant &&
         precompute(fill).values<float>()[0] == 0;
}

}  // namespace

bool only_moves(const Node& node) {
  return node.op->kind == OpKind::view || node.op == &ops::kPad || node.op == &ops::kConcat;
}

bool widens_halves(const Node& node) {
  return node.op == &ops::kCast && is_half(node.inputs[0].dtype()) && node.types[0].dtype == ElementType::f32;
}

std::optional<ElementType> common_half_type(const HalfTypes& halves, const std::vector<Value>& values) {
  if (values.empty() || !halves.contains(values[0])) return std::nullopt;
  const ElementType type = halves.at(values[0]);
  const auto agrees = [&](Value value) { return halves.contains(value) && halves.at(value) == type; };
  return std::ranges::all_of(values, agrees) ? std::optional(type) : std::nullopt;
}

HalfTypes find_halves(const Graph& graph) {
  HalfTypes halves;
  for (const Node* node : live_nodes(graph)) {
    for (const Value result : node->outputs()) {
      if (is_half(result.dtype())) halves[result] = result.dtype();
    }
    if (!widens_halves(*node) && (!only_moves(*node) || !halves.contains(node->inputs[0]))) continue;
    const std::vector<Value> sources = pads_with_zero(*node) ? std::vector{node->inputs[0]} : node->inputs;
    if (const auto type = common_half_type(halves, sources)) halves[node->output()] = *type;
  }
  return halves;
}

std::vector<Value> narrowable_operands(const Node& node) {
  if (node.stage != ValueStage::run) return {};
  if (node.op == &ops::kAttention) {
    const ops::AttentionOperands operands = ops::attention_operands(node);
    if (!operands.is_dense() || operands.past_keys) return {};
    return {operands.keys, operands.values};
  }
  const bool sums = ops::is_dense_matmul(node) || node.op == &ops::kConv || node.op == &ops::kPool;
  const auto is_empty = [](Value input) { return product(input.shape()) == 0; };
  return sums && std::ranges::none_of(node.inputs, is_empty) ? node.inputs : std::vector<Value>();
}

}  // namespace planish::passes
