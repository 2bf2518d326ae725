#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"
#include "ir/graph/ops.h"

namespace planish::passes {

using namespace graph;

namespace {

/// Returns whether the last bit of an operand can change the result by much more than its own last bit.
bool decides(const Node& node) {
  if (node.inputs.empty() || !is_float(node.inputs[0].dtype())) return false;
  return !is_float(node.types[0].dtype) || is_half(node.types[0].dtype) || ops::is_function(node, "floor") ||
         ops::is_function(node, "rint") || ops::is_function(node, "fmod");
}

/// Returns whether kernels may miss the nearest f32, which folding finds.
bool is_approximate(const Node& node) {
  if (node.types[0].dtype != ElementType::f32) return false;
  if (node.op->kind == OpKind::reduction) return node.get(kReductionAttr) != Reduction::max;
  return node.has(ops::kFunctionAttr) && !decides(node) && !ops::is_function(node, "sqrt");
}

}  // namespace

GraphPtr match_folding(const Graph& graph) {
  std::set<const Node*> of_sizes;
  std::vector<Value> decisions;
  for (const Node* node : live_nodes(graph)) {
    const auto is_of_sizes = [&](Value input) { return of_sizes.contains(&input.node()); };
    if (node->op == &ops::kInput || !std::ranges::all_of(node->inputs, is_of_sizes)) continue;
    of_sizes.insert(node);
    if (node->stage != ValueStage::run) continue;
    if (decides(*node)) decisions.push_back(node->output());
    // A function can magnify the last bit of its operand, as the sine of a large angle does.
    if (is_approximate(*node)) decisions.insert(decisions.end(), node->inputs.begin(), node->inputs.end());
  }
  const std::vector<const Node*> before = ancestors(decisions);
  const std::set<const Node*> deciding(before.begin(), before.end());
  return rewrite(graph, [&](const Node& old, std::vector<Value> inputs) -> Value {
    if (old.stage != ValueStage::run || !deciding.contains(&old) || !is_approximate(old)) return {};
    for (Value& input : inputs) input = ops::cast(input, ElementType::f64);
    return ops::cast(with_inputs(old, std::move(inputs)), ElementType::f32);
  });
}

}  // namespace planish::passes
