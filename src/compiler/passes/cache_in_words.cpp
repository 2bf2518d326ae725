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

/// Returns whether `cache` is the one write of f32 rows into a state, and only one node and the commit read it.
bool is_private_cache(Value cache, const Uses& uses) {
  if (!cache.is(ops::kWriteRows) || uses.is_output(cache)) return false;
  const std::vector<Value>& operands = cache.node().inputs;
  const auto reads = [](const Node* user) { return user->op != &ops::kCommitState; };
  return operands[0].is(ops::kState) && uses.users(operands[0]).size() == 1 && !uses.is_output(operands[0]) &&
         operands[1].dtype() == ElementType::f32 && operands[1].rank() == 3 &&
         std::ranges::count_if(uses.users(cache), reads) == 1;
}

/// The states and the writes of the caches that can hold words.
std::set<const Node*> find_caches(const Graph& graph) {
  const Uses uses(graph);
  std::set<const Node*> found;
  for (const Node* node : live_nodes(graph)) {
    if (node->op != &ops::kAttention) continue;
    const ops::AttentionOperands operands = ops::attention_operands(*node);
    const auto has_positions_on = [&](Value cache, int axis) {
      return is_private_cache(cache, uses) && cache.node().get(kAxisAttr) == axis;
    };
    if (!operands.block_table || operands.undefined_rows != ops::UndefinedRows::nan || operands.keys.dim(2) % 2 != 0 ||
        !operands.gqa_group().is_constant() || !has_positions_on(operands.keys, kKeyAxis) ||
        !has_positions_on(operands.values, kValueAxis))
      continue;
    for (const Value cache : {operands.keys, operands.values})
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
      const StateType type = ops::state_type(old.output());
      return {
          ops::declare_state(next, type.name, type.pool, {ElementType::i16, {type.shape.begin(), type.shape.end()}})};
    }
    if (caches.contains(&old)) {
      const Value rows = draft.inputs[1];
      const Value scales = scales_for(rows, old.get(kAxisAttr) == kKeyAxis);
      Node of_scales = draft;
      of_scales.inputs[0] = ops::declare_state(next, scales_name(old.output()), StatePool::pages,
                                               {ElementType::f32, {rows.dim(1), kPagePositions}});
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
