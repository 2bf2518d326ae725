#include "compiler/passes/keep_products_plain.h"

#include <ranges>

#include "compiler/passes/rewrite.h"
#include "ir/graph/ops.h"

namespace planish::passes {

using namespace graph;

namespace {

bool is_known_early(Value value) { return value.stage() != ValueStage::run; }

/// Returns whether a comparison only picks the side of an activation, as those of LeakyReLU and the sigmoid do. The
/// two sides meet at zero.
bool picks_side_of_zero(const Node& comparison, const Uses& uses) {
  const auto is_zero = [](Value x) { return x.stage() == ValueStage::constant && ops::is_within(x, 0, 0); };
  const auto picks_computed = [](const Node* user) {
    return user->op == &ops::kSelect && !std::ranges::all_of(user->inputs | std::views::drop(1), is_known_early);
  };
  return comparison.op == &ops::kLess && std::ranges::any_of(comparison.inputs, is_zero) &&
         !uses.is_output(comparison.output()) && std::ranges::all_of(uses.users(comparison.output()), picks_computed);
}

bool is_decision(const Node& node, const Uses& uses) {
  if (ops::is_function(node, "floor") || ops::is_function(node, "rint") || ops::is_function(node, "fmod")) return true;
  const bool tests_for_nan = node.op == &ops::kEqual && node.inputs[0] == node.inputs[1];
  return node.op->kind != OpKind::control && !is_float(node.types[0].dtype) && !tests_for_nan &&
         !picks_side_of_zero(node, uses);
}

/// Returns whether exact operands can give an exact result. A norm's scaling cannot, so the search stops there.
bool can_stay_exact(const Node& node) {
  if (node.op == &ops::kMul)
    return std::ranges::any_of(node.inputs, is_known_early) || node.inputs[0] == node.inputs[1];
  if (node.op == &ops::kDiv) return is_known_early(node.inputs[1]);
  return node.op != &ops::kMath && node.op->kind != OpKind::contraction && node.op->kind != OpKind::control;
}

}  // namespace

GraphPtr keep_products_plain(const Graph& graph) {
  const Uses uses(graph);
  std::set<Value> decisive;
  const std::vector<const Node*> nodes = live_nodes(graph);
  for (const Node* node : std::views::reverse(nodes)) {
    if (node->stage != ValueStage::run || node->types.empty()) continue;
    if (!is_decision(*node, uses) && !(decisive.contains(node->output()) && can_stay_exact(*node))) continue;
    std::ranges::copy_if(node->inputs, std::inserter(decisive, decisive.end()),
                         [](Value input) { return is_float(input.dtype()); });
  }
  return rewrite(graph, [&](const Node& old, const std::vector<Value>& inputs) -> Value {
    const bool is_product = old.op == &ops::kMatmul || old.op == &ops::kConv;
    if (!is_product || !is_known_early(old.inputs[1]) || !decisive.contains(old.output())) return {};
    Node marked{old.op, inputs, old.attributes};
    marked.attributes.set(kStaysPlainAttr, true);
    return inputs[0].graph().add(std::move(marked)).output();
  });
}

}  // namespace planish::passes
