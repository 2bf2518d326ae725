#include <mutex>

#include "api/array/kernel.h"
#include "api/array/moves.h"
#include "api/array/segment.h"
#include "base/fork.h"
#include "ir/graph/interpreter.h"

namespace planish {

using namespace lazy;

namespace {

Memory move_elements(const LazyNode& node) {
  graph::Graph graph;
  std::vector<Value> operands;
  std::vector<HostTensor> tensors;
  for (const NodePtr& input : node.inputs) {
    operands.push_back(graph.add_input("", input->type()));
    tensors.push_back(to_tensor(input->elements()));
  }
  graph.add_output("", node.recipe.build(operands));
  const HostTensor moved = interpret(graph, tensors)[0];
  PLANISH_CHECK(moved.dtype() == internal(node.dtype) && moved.shape() == node.shape);
  return adopt(moved.buffer());
}

Memory compute(const NodePtr& node) {
  if (node->recipe.kind == Kind::view) return materialize(node);
  if (node->recipe.compute) return node->recipe.compute(*node);
  return node->recipe.kind == Kind::compiled ? run_compiled(*node) : move_elements(*node);
}

/// Computes the node if its inputs are ready. Otherwise returns the nodes that must be computed first.
std::vector<NodePtr> advance(const NodePtr& node) {
  std::vector<NodePtr> pending;
  const auto require = [&](const NodePtr& needed) {
    if (!needed->data) pending.push_back(needed);
  };
  if (element_count(node->shape) == 0) {
    node->data = allocate(0);
  } else if (node->recipe.kind >= Kind::view) {
    if (node->recipe.kind == Kind::view) require(base_of(node));
    for (std::size_t i = 0; i < node->inputs.size(); ++i)
      require(i < node->recipe.strided_inputs ? base_of(node->inputs[i]) : node->inputs[i]);
    if (pending.empty()) node->data = compute(node);
  } else {
    Segment segment(node);
    pending = segment.pending();
    if (pending.empty()) node->data = segment.run();
  }
  if (node->data) {
    node->inputs.clear();
    node->base = nullptr;
    node->recipe = {};
  }
  return pending;
}

}  // namespace

void eval(const std::vector<array>& arrays) {
  const ForkDelay delay;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  std::vector<NodePtr> stack;
  for (const array& x : arrays) {
    if (x.node()->is_traced) {
      throw UserError(
          "{} has no elements to read: it depends on the inputs of a function that is being compiled. Use `where` in "
          "place of a branch or a mask",
          describe(x));
    }
    if (x.node()->data) continue;
    x.node()->is_wanted = true;
    stack.push_back(x.node());
  }
  while (!stack.empty()) {
    if (stack.back()->data) {
      stack.pop_back();
    } else {
      std::ranges::move(advance(stack.back()), std::back_inserter(stack));
    }
  }
}

}  // namespace planish
