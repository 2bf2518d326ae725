#include "compiler/passes/fusion.h"

#include <unordered_map>

#include "ir/graph/ops.h"
#include "ir/graph/resample.h"

namespace planish::passes {

using namespace graph;

namespace {

/// Bounds a kernel's registers, and the depth to which generating it recurses.
constexpr std::size_t kMaxGroupSize = 64;

bool stands_alone(OpKind kind) { return kind == OpKind::concat || kind == OpKind::opaque || kind == OpKind::control; }

bool is_anchor(const Node& node) {
  if (node.op == &ops::kResample) return !ops::copies_whole_rows(node);
  const OpKind kind = node.op->kind;
  return kind == OpKind::reduction || kind == OpKind::contraction || stands_alone(kind);
}

struct Membership {
  std::size_t group;
  bool aligned;              ///< Its element is needed at the index of the root's, and nowhere else.
  bool is_position = false;  ///< Its value goes into the positions of a lookup.
};

class Grouping {
 public:
  Grouping(const Graph& graph, bool enabled) : uses_(graph), enabled_(enabled) {}

  /// Gives `node` a group. Nodes must come last first, so that all its users have theirs already.
  void place(const Node& node) {
    std::optional<Membership> membership = join_users(node);
    if (!membership) {
      membership = {groups.size(), true};
      groups.emplace_back();
    }
    Group& group = groups[membership->group];
    group.nodes.push_back(&node);
    if (is_anchor(node)) group.anchor = &node;
    members_.emplace(&node, *membership);
  }

  std::vector<Group> groups;

 private:
  std::optional<Membership> join_users(const Node& node) const {
    const Value value = node.output();
    if (!enabled_ || stands_alone(node.op->kind) || uses_.is_output(value)) return std::nullopt;
    const std::vector<const Node*>& users = uses_.users(value);
    std::optional<Membership> joined;
    for (const Node* user : users) {
      const auto member = members_.find(user);
      if (member == members_.end() || (joined && joined->group != member->second.group)) return std::nullopt;
      const OpKind kind = user->op->kind;
      const bool same_index = kind == OpKind::elementwise && node.graph->are_equal(user->types[0].shape, value.shape());
      const bool read_once = (kind == OpKind::map || kind == OpKind::reduction) && user->inputs[0] == value;
      const bool is_looked_up_at = user->op == &ops::kTake && user->inputs[0] != value &&
                                   node.graph->are_equal(user->types[0].shape, value.shape());
      if (!same_index && (!(read_once || is_looked_up_at) || users.size() != 1)) return std::nullopt;
      // Positions that come from floats stay apart, since no error bound holds across a lookup at a rounded position.
      const bool is_position = is_looked_up_at || member->second.is_position || (joined && joined->is_position);
      if (is_position && std::ranges::any_of(node.inputs, is_float, &Value::dtype)) return std::nullopt;
      const bool aligned = same_index && member->second.aligned;
      if (joined && joined->aligned != aligned) return std::nullopt;
      joined = {member->second.group, aligned, is_position};
    }
    if (!joined || groups[joined->group].nodes.size() >= kMaxGroupSize) return std::nullopt;
    if (is_anchor(node) && (!joined->aligned || groups[joined->group].anchor)) return std::nullopt;
    return joined;
  }

  Uses uses_;
  bool enabled_;
  std::unordered_map<const Node*, Membership> members_;
};

}  // namespace

std::vector<Group> fuse(const Graph& graph, bool enabled) {
  Grouping grouping(graph, enabled);
  const std::vector<const Node*> nodes = live_nodes(graph);
  for (std::size_t i = nodes.size(); i-- > 0;) {
    const OpKind kind = nodes[i]->op->kind;
    if (nodes[i]->stage == ValueStage::run && kind != OpKind::source && kind != OpKind::view) grouping.place(*nodes[i]);
  }
  std::vector<Group> groups = std::move(grouping.groups);
  std::ranges::reverse(groups);
  for (Group& group : groups) std::ranges::reverse(group.nodes);
  return groups;
}

}  // namespace planish::passes
