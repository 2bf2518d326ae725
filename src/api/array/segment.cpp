#include "api/array/segment.h"

#include "api/array/kernel.h"

namespace planish::lazy {
namespace {

/// The limit on fused operations keeps a new expression quick to compile.
constexpr int kMostOperations = 48;

bool is_reduction(const LazyNode& node) { return node.recipe.kind == Kind::sum || node.recipe.kind == Kind::max; }

}  // namespace

Segment::Segment(const NodePtr& root) : root_(*root) { visit(root); }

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
  if (!member.is_leaf) {
    ++num_operations_;
    for (const NodePtr& input : node->inputs) member.operands.push_back(visit(input));
  }
  members_.push_back(std::move(member));
  return members_.size() - 1;
}

std::vector<NodePtr> Segment::pending() const {
  std::vector<NodePtr> leaves;
  for (const Member& member : members_) {
    if (member.is_leaf && !(*member.node)->data) leaves.push_back(*member.node);
  }
  return leaves;
}

/// Merges adjacent axes if each leaf, and the root, either has both or broadcasts both. Few kernels then serve all
/// shapes.
void Segment::merge_axes() {
  const Extents& domain = is_reduction(root_) ? root_.inputs[0]->shape : root_.shape;
  std::vector<Member*> stored;
  for (Member& member : members_) {
    if (member.is_leaf || &member == &members_.back()) stored.push_back(&member);
  }
  for (std::size_t axis = 0; axis < domain.size(); ++axis) {
    if (domain[axis] == 1) continue;
    const auto extent = [&](const Member* member) {
      const Extents& shape = (*member->node)->shape;
      return axis + shape.size() < domain.size() ? 1 : shape[axis + shape.size() - domain.size()];
    };
    const auto continues = [&](const Member* member) { return (extent(member) == 1) == (member->shape.back() == 1); };
    if (sizes_.empty() || !std::ranges::all_of(stored, continues)) {
      sizes_.push_back(1);
      for (Member* member : stored) member->shape.push_back(1);
    }
    sizes_.back() *= domain[axis];
    for (Member* member : stored) member->shape.back() *= extent(member);
  }
}

std::string Segment::key() const {
  std::string key;
  for (const Member& member : members_) {
    const LazyNode& node = **member.node;
    key += name_of(node.dtype);
    if (!member.is_leaf) key.append(":").append(node.recipe.signature);
    for (const std::size_t operand : member.operands) key.append(" ").append(std::to_string(operand));
    for (const std::int64_t extent : member.shape) key.append(",").append(extent != 1 ? "n" : std::to_string(extent));
    key += ';';
  }
  return key;
}

graph::GraphPtr Segment::build_graph() const {
  auto graph = std::make_unique<graph::Graph>();
  Shape domain;
  for (std::size_t axis = 0; axis < sizes_.size(); ++axis) domain.push_back(Dim::symbol(fmt::format("size{}", axis)));
  // An extra, empty input tells the kernel the sizes, since an axis may be broadcast in every leaf.
  Shape carrier = domain;
  carrier.insert(carrier.begin(), 0);
  graph->add_input("sizes", {ElementType::u8, carrier});

  std::vector<Value> values;
  for (const Member& member : members_) {
    const LazyNode& node = **member.node;
    std::vector<Value> operands;
    operands.reserve(member.operands.size());
    for (const std::size_t operand : member.operands) operands.push_back(values[operand]);
    Shape shape = symbolic(member.shape);
    Extents unspanned;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 1) {
        unspanned.push_back(static_cast<std::int64_t>(axis));
      } else {
        shape[axis] = domain[axis];
      }
    }
    if (member.is_leaf) {
      values.push_back(graph->add_input(fmt::format("x{}", values.size()), {internal(node.dtype), shape}));
    } else if (is_reduction(node)) {
      values.push_back(build_reduction(node.recipe.kind, ops::broadcast(operands[0], domain), unspanned));
    } else {
      values.push_back(node.recipe.kind == Kind::broadcast ? operands[0] : node.recipe.build(operands));
    }
  }
  PLANISH_CHECK(values.back().dtype() == internal(root_.dtype));
  graph->add_output("y", root_.recipe.kind <= Kind::broadcast ? ops::broadcast(values.back(), domain) : values.back());
  return graph;
}

Memory Segment::donation() const {
  const auto dies_here = [&](const Member& member) { return member.node->use_count() == member.uses; };
  const auto operations = std::span(members_).first(members_.size() - 1);
  // A leaf may be overwritten only if every operation that reads it ends with this run.
  if (root_.recipe.kind > Kind::broadcast ||
      !std::ranges::all_of(operations, [&](const Member& member) { return member.is_leaf || dies_here(member); }))
    return {};
  for (const Member& member : operations) {
    const LazyNode& leaf = **member.node;
    if (member.is_leaf && dies_here(member) && leaf.data.use_count() == 1 && member.shape == sizes_ &&
        size_of(leaf.dtype) == size_of(root_.dtype))
      return leaf.data;
  }
  return {};
}

Memory Segment::run() {
  merge_axes();
  KernelCall call(key(), [this] { return build_graph(); });
  Extents carrier = sizes_;
  carrier.insert(carrier.begin(), 0);
  call.add_input(nullptr, carrier);
  for (const Member& member : members_) {
    if (member.is_leaf) call.add_input((*member.node)->data.get(), member.shape);
  }
  Memory result = call.run(byte_size(internal(root_.dtype), root_.shape), donation());
  for (const Member& member : members_) {
    if (!member.is_leaf) ++(*member.node)->times_fused;
  }
  return result;
}

}  // namespace planish::lazy
