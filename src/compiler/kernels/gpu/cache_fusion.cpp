#include "compiler/kernels/gpu/cache_fusion.h"

#include "ir/graph/attention.h"
#include "ir/graph/ops.h"

namespace planish::kernels::gpu {
namespace {

using graph::Node;
using graph::Value;
using passes::Group;

bool writes_pages(const Group& group) {
  return group.anchor && group.anchor->op == &ops::kWriteRows &&
         ops::state_type(group.anchor->output()).pool != graph::StatePool::slots;
}

/// States are written in place, so a node that reads one must keep its turn.
bool is_view_of_state(Value value) {
  while (value.node().op->kind == graph::OpKind::view) value = value.node().inputs[0];
  return value.is(ops::kState) || value.is(ops::kWriteRows);
}

/// True for a node that may be computed later, and is cheap enough for attention to compute it more than once.
bool is_movable_arithmetic(const Node* node) {
  return (node->op == &ops::kAdd || node->op == &ops::kSub || node->op == &ops::kMul) &&
         std::ranges::none_of(node->inputs, is_view_of_state);
}

/// The operand that the group's anchor reads through an evaluator, if it is a cache's write or attention.
Value operand_to_fuse(const Group& group) {
  if (writes_pages(group)) return group.anchor->inputs[1];
  if (!group.anchor || group.anchor->op != &ops::kAttention) return {};
  return ops::attention_operands(*group.anchor).block_table ? group.anchor->inputs[0] : Value();
}

void move_nodes(Group& from, Group& into) {
  into.nodes.insert(into.nodes.end(), from.nodes.begin(), from.nodes.end());
  std::ranges::sort(into.nodes, {}, &Node::id);
  from = {};
}

void fuse_operands(const graph::Graph& graph, std::vector<Group>& groups) {
  const graph::Uses uses(graph);
  std::map<const Node*, Group*> by_root;
  for (Group& group : groups) by_root[&group.root()] = &group;
  const auto has_one_use = [&](Value value) {
    const std::vector<const Node*>& users = uses.users(value);
    return !uses.is_output(value) && users.size() == 1 && std::ranges::count(users[0]->inputs, value) == 1;
  };
  for (Group& group : groups) {
    Value value = operand_to_fuse(group);
    if (!value) continue;
    Group views;
    for (; has_one_use(value) && (value.is(ops::kReshape) || value.is(ops::kTranspose)); value = value.node().inputs[0])
      views.nodes.push_back(&value.node());
    const auto producer = by_root.find(&value.node());
    if (!has_one_use(value) || producer == by_root.end() ||
        !std::ranges::all_of(producer->second->nodes, is_movable_arithmetic))
      continue;
    move_nodes(views, group);
    move_nodes(*producer->second, group);
  }
}

bool can_write_together(const Group& first, const Group& second) {
  if (!writes_pages(first) || !writes_pages(second)) return false;
  const std::vector<Value>& own = second.anchor->inputs;
  return own[0].is(ops::kState) && first.anchor->inputs[2] == own[2] &&
         std::ranges::none_of(std::span(own).subspan(1), is_view_of_state) &&
         std::ranges::none_of(std::span(first.anchor->inputs).subspan(1), is_view_of_state);
}

}  // namespace

std::vector<Group> fuse_around_caches(const graph::Graph& graph, std::vector<Group> groups) {
  const auto is_empty = [](const Group& group) { return group.nodes.empty(); };
  fuse_operands(graph, groups);
  std::erase_if(groups, is_empty);
  for (std::size_t i = 1; i < groups.size(); ++i) {
    if (can_write_together(groups[i - 1], groups[i])) move_nodes(groups[i - 1], groups[i]);
  }
  std::erase_if(groups, is_empty);
  return groups;
}

}  // namespace planish::kernels::gpu
