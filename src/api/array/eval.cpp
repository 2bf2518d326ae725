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

/// Returns the nodes that must be computed before this one. If there are none, computes it too, provided that it
/// `may_run`.
std::vector<NodePtr> try_compute(const NodePtr& node, bool may_run) {
  std::vector<NodePtr> pending;
  const auto require = [&](const NodePtr& needed) {
    if (!needed->data) pending.push_back(needed);
  };
  if (element_count(node->shape) == 0) {
    node->data = allocate(0);
  } else if (node->recipe.kind >= Kind::view) {
    if (node->recipe.kind == Kind::view) require(base_of(node));
    for (std::size_t i = 0; i < node->inputs.size(); ++i) {
      // A single number is copied out, so that its source need not be kept as it is.
      const NodePtr& input = node->inputs[i];
      require(i < node->recipe.strided_inputs && !input->shape.empty() ? base_of(input) : input);
    }
    if (pending.empty() && may_run) node->data = compute(node);
  } else {
    Segment segment(node);
    pending = segment.pending();
    if (pending.empty() && may_run) node->data = segment.run();
  }
  if (node->data) {
    node->inputs.clear();
    node->base = nullptr;
    node->recipe = {};
  }
  return pending;
}

/// Lists the nodes that computing `wanted` will store, the newest first. They are to run in the order in which the
/// program made them: arrays then die as early as they would without laziness, and an assignment finds its memory
/// unshared.
std::vector<NodePtr> plan(std::vector<NodePtr> wanted) {
  std::vector<NodePtr> planned;
  std::ranges::make_heap(wanted, {}, &LazyNode::number);
  while (!wanted.empty()) {
    std::ranges::pop_heap(wanted, {}, &LazyNode::number);
    NodePtr newest = std::move(wanted.back());
    wanted.pop_back();
    if (!planned.empty() && planned.back() == newest) continue;
    planned.push_back(std::move(newest));
    // The oldest node need not wait for the plan.
    for (NodePtr& needed : try_compute(planned.back(), wanted.empty())) {
      wanted.push_back(std::move(needed));
      std::ranges::push_heap(wanted, {}, &LazyNode::number);
    }
  }
  return planned;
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
  // A node may need more than was planned, since what has been fused once is stored the next time.
  stack = plan(std::move(stack));
  while (!stack.empty()) {
    if (stack.back()->data) {
      stack.pop_back();
    } else {
      std::ranges::move(try_compute(stack.back(), true), std::back_inserter(stack));
    }
  }
}

}  // namespace planish
