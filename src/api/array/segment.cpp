#include "api/array/segment.h"

#include "api/array/view.h"

namespace planish::lazy {
namespace {

/// The limit on fused operations keeps a new expression quick to compile.
constexpr int kMostOperations = 48;
/// A smaller view is copied, which costs less than compiling a kernel for its strides would.
constexpr std::int64_t kSmallestStrided = 1 << 14;

bool is_reduction(const LazyNode& node) { return node.recipe.kind >= Kind::sum; }

/// A reduction can run its loops in the order of a transposed view. For other kernels, a blocked copy is faster.
bool is_read_in_place(const NodePtr& node, const LazyNode& root) {
  if (node->data || node->recipe.kind != Kind::view || node->is_wanted || element_count(node->shape) < kSmallestStrided)
    return false;
  Extents strides = locate(node).layout.strides;
  if (is_row_major(node->shape, strides)) return false;
  for (std::size_t axis = 0; axis < strides.size(); ++axis)
    strides[axis] = node->shape[axis] > 1 ? std::abs(strides[axis]) : 0;
  std::erase(strides, 0);
  return is_reduction(root) || strides.empty() || strides.back() == std::ranges::min(strides);
}

}  // namespace

Segment::Segment(const NodePtr& root)
    : root_(*root), space_(is_reduction(root_) ? root_.inputs[0]->shape : root_.shape) {
  constexpr std::size_t kUsualMembers = 8;
  members_.reserve(kUsualMembers);
  visit(root);
}

std::size_t Segment::visit(const NodePtr& node) {
  for (std::size_t i = 0; i < members_.size(); ++i) {
    if (*members_[i].node != node) continue;
    ++members_[i].uses;
    return i;
  }
  // A node that an earlier segment fused is stored when it is needed again, so that it is not computed a third time.
  const bool fuses = !node->data && node->recipe.kind <= Kind::broadcast && !node->is_wanted &&
                     node->times_fused <= root_.times_fused && num_operations_ < kMostOperations;
  Member member{&node, node.get() != &root_ && !fuses};
  if (member.is_leaf) {
    member.is_strided = is_read_in_place(node, root_);
  } else {
    ++num_operations_;
    for (const NodePtr& input : node->inputs) member.operands.push_back(visit(input));
  }
  members_.push_back(std::move(member));
  return members_.size() - 1;
}

std::vector<NodePtr> Segment::pending() const {
  std::vector<NodePtr> nodes;
  for (const Member& member : members_) {
    const NodePtr& needed = member.is_strided ? base_of(*member.node) : *member.node;
    if (member.is_leaf && !needed->data) nodes.push_back(needed);
  }
  return nodes;
}

void Segment::plan_space() {
  const Member* largest = nullptr;
  for (Member& member : members_) {
    if (!member.is_leaf && &member != &members_.back()) continue;
    const Extents& shape = (*member.node)->shape;
    member.number =
        space_.add(shape, member.is_strided ? locate(*member.node).layout.strides : row_major_strides(shape));
    if (member.is_leaf && (!largest || element_count(shape) > element_count((*largest->node)->shape)))
      largest = &member;
  }
  if (largest && largest->is_strided) space_.follow(largest->number, members_.back().number);
  space_.merge_axes();
}

Extents Segment::typical_sizes() const {
  if (!is_reduction(root_) || space_.sizes().empty()) return {};
  Extents typical(space_.sizes().size(), kTypicalLong);
  typical.back() = typical_row(space_.sizes().back());
  // A lone row stands for as many elements as a matrix.
  if (typical == Extents{kTypicalLong}) typical[0] *= kTypicalLong;
  return typical;
}

std::string Segment::key() const {
  std::string key;
  constexpr std::size_t kUsualLength = 256;
  key.reserve(kUsualLength);
  for (const Member& member : members_) {
    const LazyNode& node = **member.node;
    key += name_of(node.dtype);
    if (!member.is_leaf) key.append(":").append(node.recipe.signature);
    for (const std::size_t operand : member.operands) key.append(" ").append(std::to_string(operand));
    key += ',';
    if (member.is_leaf || &member == &members_.back()) space_.describe(member.number, key);
    key += ';';
  }
  const Extents typical = typical_sizes();
  return typical.empty() ? key : key.append(std::to_string(typical.back()));
}

graph::GraphPtr Segment::build_graph() const {
  auto graph = std::make_unique<graph::Graph>();
  const Shape sizes = space_.declare_sizes(*graph, typical_sizes());
  std::vector<Value> values;
  for (const Member& member : members_) {
    const LazyNode& node = **member.node;
    std::vector<Value> operands;
    operands.reserve(member.operands.size());
    for (const std::size_t operand : member.operands) operands.push_back(values[operand]);
    if (member.is_leaf) {
      values.push_back(space_.declare(*graph, member.number, node.dtype));
    } else if (is_reduction(node)) {
      Extents axes;
      for (std::int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
        if (!space_.spans(member.number, axis)) axes.push_back(axis);
      }
      values.push_back(build_reduction(node.recipe.kind, ops::broadcast(operands[0], sizes), axes));
    } else {
      values.push_back(node.recipe.kind == Kind::broadcast ? operands[0] : node.recipe.build(operands));
    }
  }
  PLANISH_CHECK(values.back().dtype() == internal(root_.dtype));
  graph->add_output("y", is_reduction(root_) ? values.back() : ops::broadcast(values.back(), sizes));
  return graph;
}

Memory Segment::donation() const {
  const auto dies_here = [&](const Member& member) { return member.node->use_count() == member.uses; };
  const auto operations = std::span(members_).first(members_.size() - 1);
  // A leaf may be overwritten only if every operation that reads it ends with this run.
  if (is_reduction(root_) ||
      !std::ranges::all_of(operations, [&](const Member& member) { return member.is_leaf || dies_here(member); }))
    return {};
  for (const Member& member : operations) {
    const LazyNode& leaf = **member.node;
    if (member.is_leaf && dies_here(member) && leaf.data.use_count() == 1 &&
        element_count(leaf.shape) == element_count(root_.shape) && size_of(leaf.dtype) == size_of(root_.dtype))
      return leaf.data;
  }
  return {};
}

Memory Segment::run() {
  plan_space();
  KernelCall call(key(), [this] { return build_graph(); });
  space_.pass_sizes(call);
  for (const Member& member : members_) {
    if (!member.is_leaf) continue;
    const NodePtr& leaf = *member.node;
    space_.pass(call, member.number, member.is_strided ? locate(leaf).data() : leaf->data.get(), leaf->dtype);
  }
  Memory result = call.run(byte_size(internal(root_.dtype), root_.shape), donation());
  for (const Member& member : members_) {
    if (!member.is_leaf) ++(*member.node)->times_fused;
  }
  return result;
}

}  // namespace planish::lazy
