#include "compiler/kernels/gpu/small_groups.h"

#include <array>
#include <unordered_map>

#include "ir/graph/attention.h"
#include "ir/graph/ops.h"
#include "ir/graph/sequences.h"
#include "ir/graph/update_cache.h"

namespace planish::kernels::gpu {
namespace {

using graph::Node;
using graph::OpKind;
using graph::Value;
using passes::Group;

/// True for a node whose element takes a few instructions. Floats may not decide integers, as in passes/fusion.cpp.
bool is_cheap_to_repeat(const Node& node) {
  const std::array cheap{&ops::kIota,    &ops::kSizes, &ops::kAdd,  &ops::kSub,  &ops::kMul,
                         &ops::kMinimum, &ops::kAnd,   &ops::kOr,   &ops::kXor,  &ops::kMaximum,
                         &ops::kSelect,  &ops::kCast,  &ops::kLess, &ops::kEqual};
  const bool reads_floats = std::ranges::any_of(node.inputs, is_float, &Value::dtype);
  if (reads_floats && !is_float(node.output().dtype())) return false;
  if (node.op == &ops::kDiv)
    return !reads_floats && node.inputs[1].stage() == graph::ValueStage::constant &&
           product(node.inputs[1].shape()) == 1;
  return node.op->kind == OpKind::view || std::ranges::count(cheap, node.op) > 0;
}

void add_in_order(Group& group, const std::vector<const Node*>& nodes) {
  group.nodes.insert(group.nodes.end(), nodes.begin(), nodes.end());
  std::ranges::sort(group.nodes, {}, &Node::id);
  group.nodes.erase(std::ranges::unique(group.nodes).begin(), group.nodes.end());
}

class SmallGroups {
 public:
  SmallGroups(const graph::Graph& graph, std::vector<Group>& groups) : uses_(graph) {
    for (Group& group : groups) {
      for (const Node* node : group.nodes) homes_[node] = &group;
    }
  }

  /// The groups ahead of `group` must have had their turn, so that it holds whatever it recomputes.
  void recompute_in_readers(Group& group) const {
    constexpr std::size_t kMostNodes = 12;
    if (group.nodes.size() > kMostNodes || !group.row_wise.empty()) return;
    for (const Node* node : group.nodes) {
      const auto is_at_hand = [&](Value input) {
        return std::ranges::count(group.nodes, &input.node()) > 0 || lasts_the_run(input);
      };
      if (!is_cheap_to_repeat(*node) || !std::ranges::all_of(node->inputs, is_at_hand)) return;
    }
    std::vector<std::pair<Group*, std::vector<const Node*>>> readers;
    if (!find_readers(group.root().output(), group.nodes, readers)) return;
    for (const auto& [reader, nodes] : readers) add_in_order(*reader, nodes);
    group = {};
  }

  /// Fusion stops at the reshape that makes a scalar of a reduction's result, as every check has one.
  void take_scalar_epilogue(Group& group) const {
    const Node& root = group.root();
    const auto is_reduction = [](const Node* node) { return node->op->kind == OpKind::reduction; };
    if (root.op != &ops::kReduce || std::ranges::count_if(group.nodes, is_reduction) > 1 ||
        is_float(root.output().dtype()) || !uses_.has_one_use(root.output()))
      return;
    const Node* reshape = uses_.users(root.output())[0];
    const Value scalar = reshape->output();
    if (reshape->op != &ops::kReshape || scalar.rank() != 0 || !uses_.has_one_use(scalar)) return;
    const auto home = homes_.find(uses_.users(scalar)[0]);
    if (home == homes_.end()) return;
    Group& epilogue = *home->second;
    const auto is_at_hand = [&](Value input) {
      return input.rank() == 0 && (input == scalar || input.stage() != graph::ValueStage::run ||
                                   std::ranges::count(epilogue.nodes, &input.node()) > 0);
    };
    const auto follows = [&](const Node* node) {
      return node->op->kind == OpKind::elementwise && std::ranges::all_of(node->inputs, is_at_hand);
    };
    if (epilogue.nodes.empty() || !std::ranges::all_of(epilogue.nodes, follows)) return;
    add_in_order(group, {reshape});
    add_in_order(group, epilogue.nodes);
    epilogue = {};
    // A kernel of rows has no epilogue, and one reduction does not need such a kernel.
    group.anchor = &root;
    group.row_wise.clear();
  }

 private:
  /// True for constants, and for the i64 inputs that nothing overwrites.
  bool lasts_the_run(Value value) const {
    while (value.node().op->kind == OpKind::view) value = value.node().inputs[0];
    if (value.stage() != graph::ValueStage::run) return true;
    return (value.is(ops::kInput) || value.is(ops::kSequenceInput)) && value.dtype() == ElementType::i64 &&
           std::ranges::count(uses_.users(value), &ops::kUpdateCache, &Node::op) == 0;
  }

  /// True if the kernel of `reader` takes this operand through an evaluator, and not in the inner loop of a product.
  static bool evaluates(const Group& group, const Node& reader, Value operand) {
    if (!group.row_wise.empty()) return false;
    if (reader.op == &ops::kWriteRows) return operand != reader.inputs[1];
    if (reader.op == &ops::kAttention) {
      const ops::AttentionOperands operands = ops::attention_operands(reader);
      return (operand == operands.begin || operand == operands.end) && std::ranges::count(reader.inputs, operand) == 1;
    }
    return (!group.anchor || group.anchor->op == &ops::kReduce) &&
           (reader.op->kind == OpKind::elementwise || reader.op == &ops::kTake || reader.op == &ops::kReduce);
  }

  /// Lists the groups that read `value`, which `nodes` compute, each with those nodes and the views on the way. Returns
  /// false if the value must be in memory.
  bool find_readers(Value value, const std::vector<const Node*>& nodes,
                    std::vector<std::pair<Group*, std::vector<const Node*>>>& readers) const {
    if (uses_.is_output(value)) return false;
    for (const Node* user : uses_.users(value)) {
      if (user->op->kind == OpKind::view) {
        std::vector<const Node*> with_view = nodes;
        with_view.push_back(user);
        if (!find_readers(user->output(), with_view, readers)) return false;
        continue;
      }
      const auto home = homes_.find(user);
      if (home == homes_.end() || !evaluates(*home->second, *user, value)) return false;
      readers.emplace_back(home->second, nodes);
    }
    return true;
  }

  graph::Uses uses_;
  std::unordered_map<const Node*, Group*> homes_;  ///< The group that fusion gave each node.
};

}  // namespace

std::vector<Group> merge_small_groups(const graph::Graph& graph, std::vector<Group> groups) {
  const SmallGroups small(graph, groups);
  for (Group& group : groups) small.recompute_in_readers(group);
  for (Group& group : groups) {
    if (!group.nodes.empty()) small.take_scalar_epilogue(group);
  }
  std::erase_if(groups, [](const Group& group) { return group.nodes.empty(); });
  return groups;
}

}  // namespace planish::kernels::gpu
