#include "compiler/passes/cache_in_words.h"

#include <cfloat>

#include "ir/graph/arithmetic.h"
#include "ir/graph/attention.h"
#include "ir/graph/copy.h"

namespace planish::passes {

using namespace graph;

namespace {

// Where a cache has its positions.
constexpr int kKeyAxis = 3;
constexpr int kValueAxis = 2;

Value scales_for(Value rows, bool are_keys) {
  const Value largest = ops::maximum(ops::reduce(Reduction::max, ops::abs(rows), {2}), FLT_MIN * INT16_MAX);
  if (!are_keys) return largest / ops::kLargestValueCode;
  // The norm is taken relative to the largest element, so that no square overflows or vanishes.
  const Value relative = rows / largest;
  return largest *
         ops::maximum(ops::sqrt(ops::sum(relative * relative, {2})) / ops::kLargestKeyNorm, 1.0 / ops::kLargestKeyCode);
}

std::string scales_name(Value cache) { return ops::state_type(cache).name + "_scales"; }

/// Returns whether `cache` is the one write of f32 rows into a state, with its positions on `axis`, and only the commit
/// and `readers` use it.
bool is_private_cache(Value cache, int axis, const std::vector<const Node*>& readers, const Uses& uses) {
  if (!cache.is(ops::kWriteRows) || uses.is_output(cache) || cache.node().get(kAxisAttr) != axis) return false;
  const std::vector<Value>& operands = cache.node().inputs;
  const auto reads = [](const Node* user) { return user->op != &ops::kCommitState; };
  return operands[0].is(ops::kState) && uses.users(operands[0]).size() == 1 && !uses.is_output(operands[0]) &&
         operands[1].dtype() == ElementType::f32 && operands[1].rank() == 3 &&
         std::ranges::count_if(uses.users(cache), reads) == std::ssize(readers);
}

/// The states and the writes of the caches that can hold words. Several layers may share one.
std::set<const Node*> find_caches(const Graph& graph) {
  std::map<std::pair<Value, Value>, std::vector<const Node*>> readers;
  for (const Node* node : live_nodes(graph)) {
    if (node->op != &ops::kAttention) continue;
    const ops::AttentionOperands operands = ops::attention_operands(*node);
    if (operands.block_table && operands.undefined_rows == ops::UndefinedRows::nan && operands.keys.dim(2) % 2 == 0 &&
        operands.gqa_group().is_constant())
      readers[{operands.keys, operands.values}].push_back(node);
  }
  const Uses uses(graph);
  std::set<const Node*> found;
  for (const auto& [caches, nodes] : readers) {
    if (!is_private_cache(caches.first, kKeyAxis, nodes, uses) ||
        !is_private_cache(caches.second, kValueAxis, nodes, uses))
      continue;
    for (const Value cache : {caches.first, caches.second})
      found.insert({&cache.node(), &cache.node().inputs[0].node()});
  }
  return found;
}

}  // namespace

GraphPtr cache_in_words(const Graph& graph) {
  const std::set<const Node*> caches = find_caches(graph);
  std::map<Value, Value> scales_of;
  return copy_graph(graph, [&](Graph& next, const Node& old, Node draft) -> std::vector<Value> {
    if (caches.contains(&old) && old.op == &ops::kState) {
      StateType type = ops::state_type(old.output());
      type.dtype = ElementType::i16;
      return {ops::declare_state(next, type)};
    }
    if (caches.contains(&old)) {
      const Value rows = draft.inputs[1];
      const Value scales = scales_for(rows, old.get(kAxisAttr) == kKeyAxis);
      Node of_scales = draft;
      const StateType type = ops::state_type(old.output());
      of_scales.inputs[0] = ops::declare_state(
          next, {scales_name(old.output()), type.pool, ElementType::f32, {type.shape[0], kPagePositions}, type.window});
      of_scales.inputs[1] = ops::without_axis(scales, 2);
      of_scales.attributes.set(kAxisAttr, 2);
      draft.inputs[1] = ops::cast(ops::rint(rows / scales), ElementType::i16);
      const Value written = next.add(std::move(draft)).output();
      ops::commit_state(scales_of[written] = next.add(std::move(of_scales)).output());
      return {written};
    }
    if (old.op != &ops::kAttention || !scales_of.contains(draft.inputs[1])) return next.add(std::move(draft)).outputs();
    ops::AttentionOperands operands = ops::attention_operands(old, draft.inputs);
    operands.key_scales = scales_of.at(operands.keys);
    operands.value_scales = scales_of.at(operands.values);
    return {ops::attention_like(old, operands, {draft.inputs.begin() + ops::first_capture(old), draft.inputs.end()})};
  });
}

SessionState with_float_caches(const Graph& source, SessionState state) {
  for (const Node* node : find_caches(source)) {
    if (node->op != &ops::kWriteRows || !state.tensors.contains(scales_name(node->output()))) continue;
    HostTensor& cache = state.tensors.at(ops::state_type(node->output()).name);
    cache = ops::scaled_codes(cache, state.tensors.at(scales_name(node->output())), node->get(kAxisAttr));
  }
  return state;
}

}  // namespace planish::passes
