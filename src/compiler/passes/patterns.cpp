#include "compiler/passes/patterns.h"

#include "ir/graph/ops.h"

namespace planish::passes {

using namespace graph;

Group group_of_pattern(Value value) {
  constexpr std::int64_t kFewestElements = 16384;
  constexpr std::size_t kMostNodes = 4;
  if (value.stage() != ValueStage::constant || provably_at_most(product(value.shape()), kFewestElements - 1)) return {};
  Group group;
  for (std::vector pending{value}; !pending.empty();) {
    const Value next = pending.back();
    pending.pop_back();
    const Node& node = next.node();
    if (product(next.shape()) != product(value.shape()) || std::ranges::count(group.nodes, &node) > 0) continue;
    const bool is_cheap =
        next.is(ops::kCast) || next.is(ops::kEqual) || next.is(ops::kLess) || next.is(ops::kAdd) || next.is(ops::kSub);
    // Without floats among the operands, the kernel gives the interpreter's bits.
    if (!is_cheap || std::ranges::any_of(node.inputs, is_float, &Value::dtype) || group.nodes.size() == kMostNodes)
      return {};
    group.nodes.push_back(&node);
    pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
  }
  std::ranges::sort(group.nodes, {}, &Node::id);
  return group;
}

}  // namespace planish::passes
