#include <unordered_map>

#include "compiler/passes/fusion.h"
#include "ir/graph/ops.h"

namespace planish::passes {

using namespace graph;

namespace {

constexpr std::size_t kMostNodes = 128;

Shape rows_of(Value value) { return {value.shape().begin(), value.shape().end() - 1}; }

class RowFusion {
 public:
  RowFusion(const Graph& graph, std::vector<Group> groups)
      : graph_(graph), uses_(graph), groups_(std::move(groups)), lengths_(groups_.size()) {
    for (std::size_t i = 0; i < groups_.size(); ++i) {
      for (const Node* node : groups_[i].nodes) group_of_[node] = i;
      const Node* anchor = groups_[i].anchor;
      if (anchor && is_row_reduction(*anchor)) lengths_[i] = anchor->inputs[0].dim(-1);
    }
  }

  std::vector<Group> run() {
    for (std::size_t i = groups_.size(); i-- > 0;) join_readers(i);
    std::erase_if(groups_, [](const Group& group) { return group.nodes.empty(); });
    return std::move(groups_);
  }

 private:
  /// The one group that reads a value, and the reshapes on the way there.
  struct Readers {
    std::optional<std::size_t> group;
    std::vector<const Node*> reshapes;
  };

  static bool is_row_reduction(const Node& node) {
    return node.op->kind == OpKind::reduction && node.get(kReductionAttr) != Reduction::product &&
           rows_of(node.inputs[0]) == rows_of(node.output());
  }

  bool keeps_rows(const Node& node) const {
    return node.op == &ops::kReshape && node.output().rank() > 0 && node.inputs[0].rank() > 0 &&
           graph_.are_equal(node.output().dim(-1), node.inputs[0].dim(-1));
  }

  /// False unless each reader is in one group, and needs only the same row.
  bool find_readers(Value value, Readers& readers) const {
    if (value.rank() == 0 || uses_.is_output(value)) return false;
    return std::ranges::all_of(uses_.users(value), [&](const Node* user) {
      if (keeps_rows(*user)) {
        readers.reshapes.push_back(user);
        return find_readers(user->output(), readers);
      }
      if (user->op->kind != OpKind::elementwise && !is_row_reduction(*user)) return false;
      const std::size_t group = group_of_.at(user);
      if (readers.group.value_or(group) != group) return false;
      readers.group = group;
      return graph_.are_equal(rows_of(value), rows_of(user->output()));
    });
  }

  /// Returns whether each node gives a row of `length`, or one number for it.
  bool suits_rows(std::size_t group, const Dim& length) const {
    const auto is_outside = [&](Value input) {
      const auto found = group_of_.find(&input.node());
      return found == group_of_.end() || found->second != group;
    };
    return std::ranges::all_of(groups_[group].nodes, [&](const Node* node) {
      const OpKind kind = node->op->kind;
      if (kind == OpKind::view) return true;
      if (is_row_reduction(*node)) return graph_.are_equal(node->inputs[0].dim(-1), length);
      const bool is_leaf =
          (kind == OpKind::map || kind == OpKind::lookup) && std::ranges::all_of(node->inputs, is_outside);
      const Value value = node->output();
      return (kind == OpKind::elementwise || is_leaf) && value.rank() > 0 &&
             (value.dim(-1) == 1 || graph_.are_equal(value.dim(-1), length));
    });
  }

  void merge(std::size_t from, std::size_t into, const std::vector<const Node*>& reshapes) {
    std::vector<const Node*>& nodes = groups_[into].nodes;
    nodes.insert(nodes.end(), groups_[from].nodes.begin(), groups_[from].nodes.end());
    nodes.insert(nodes.end(), reshapes.begin(), reshapes.end());
    std::ranges::sort(nodes, {}, &Node::id);
    nodes.erase(std::ranges::unique(nodes).begin(), nodes.end());
    for (const Node* node : nodes) group_of_[node] = into;
    groups_[from] = {};
  }

  void join_readers(std::size_t group) {
    Readers readers;
    if (groups_[group].root().op->kind == OpKind::control) return;
    if (!find_readers(groups_[group].root().output(), readers) || !readers.group) return;
    const std::size_t target = *readers.group;
    const std::optional<Dim> length = lengths_[target] ? lengths_[target] : lengths_[group];
    if (!length || groups_[group].nodes.size() + groups_[target].nodes.size() > kMostNodes) return;
    if (!suits_rows(group, *length) || !suits_rows(target, *length)) return;
    merge(group, target, readers.reshapes);
    lengths_[target] = length;
    groups_[target].anchor = nullptr;
    groups_[target].row_wise = groups_[target].nodes;
  }

  const Graph& graph_;
  Uses uses_;
  std::vector<Group> groups_;
  std::vector<std::optional<Dim>> lengths_;  ///< Of the rows that a group reduces.
  std::unordered_map<const Node*, std::size_t> group_of_;
};

}  // namespace

std::vector<Group> fuse_rows(const Graph& graph, std::vector<Group> groups) {
  return RowFusion(graph, std::move(groups)).run();
}

}  // namespace planish::passes
