#include <utility>

#include "base/order.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"
#include "ir/graph/ops.h"

namespace planish::passes {

using namespace graph;

namespace {

/// A value seen as transpose(stored, order).
struct Transposed {
  Value stored;
  Order order;
};

Transposed look_through(Value value) {
  if (!value.is(ops::kTranspose)) return {value, identity_order(value.rank())};
  return {value.node().inputs[0], value.node().get(ops::kOrderAttr)};
}

/// The nodes that are a contraction or depend on one.
std::set<const Node*> after_contractions(const Graph& graph) {
  std::set<const Node*> nodes;
  for (const Node& node : graph.nodes()) {
    const auto is_after = [&](Value input) { return nodes.contains(&input.node()); };
    if (node.op->kind == OpKind::contraction || std::ranges::any_of(node.inputs, is_after)) nodes.insert(&node);
  }
  return nodes;
}

/// The layout of the largest operand, which is the most expensive to move. Among equals, one that comes from a
/// contraction wins, since the next contraction will want the same, and then a transposed one.
Order leading_order(const Node& old, const std::vector<Value>& inputs, const std::set<const Node*>& from_contractions) {
  const auto weight = [&](std::int64_t i) {
    const Value value = inputs[i];
    return std::tuple(value.rank(), value.stage(), value.graph().typical(product(value.shape())),
                      from_contractions.contains(&old.inputs[i].node()), value.is(ops::kTranspose));
  };
  return look_through(inputs[std::ranges::max(identity_order(static_cast<int>(inputs.size())), {}, weight)]).order;
}

Value sink_through(const Node& old, std::vector<Value> inputs, const Order& order) {
  if (std::ranges::is_sorted(order)) return {};
  const Order undo = inverse_order(order);
  for (Value& input : inputs) {
    if (input.rank() > 0) input = ops::transpose(input, undo);
  }
  Attributes attributes = old.attributes;
  for (auto& [name, attribute] : attributes) {
    if (auto* shape = std::get_if<Shape>(&attribute)) *shape = permuted(*shape, undo);
    if (auto* extents = std::get_if<Extents>(&attribute)) *extents = permuted(*extents, undo);
  }
  if (old.has(kAxisAttr)) attributes.set(kAxisAttr, order[old.get(kAxisAttr)]);
  return ops::transpose(inputs[0].graph().add({old.op, inputs, attributes}).output(), order);
}

/// Axes of a reshape's input and of its result that hold the same elements.
struct AxisGroup {
  Order from;
  Order to;
};

Order axes_where(const Shape& shape, bool unit) {
  Order axes = identity_order(static_cast<int>(shape.size()));
  std::erase_if(axes, [&](std::int64_t axis) { return (shape[axis] == 1) != unit; });
  return axes;
}

/// Matches the axes of a reshape in groups that are as small as can be proved. Axes of extent 1 are in none.
std::vector<AxisGroup> match_axes(const Graph& graph, const Shape& from, const Shape& to) {
  const Order from_axes = axes_where(from, false);
  const Order to_axes = axes_where(to, false);
  std::vector<AxisGroup> groups;
  AxisGroup open;
  for (std::size_t i = 0, j = 0; i < from_axes.size() || j < to_axes.size();) {
    const bool from_is_behind =
        graph.typical(product(permuted(from, open.from))) < graph.typical(product(permuted(to, open.to)));
    if (j == to_axes.size() || (i < from_axes.size() && (open.from.empty() || from_is_behind))) {
      open.from.push_back(from_axes[i++]);
    } else {
      open.to.push_back(to_axes[j++]);
    }
    if (product(permuted(from, open.from)) == product(permuted(to, open.to))) groups.push_back(std::exchange(open, {}));
  }
  // The rest must hold the same elements too, however its sizes are written.
  if (!open.from.empty() || !open.to.empty()) groups.push_back(open);
  return groups;
}

/// Reshapes the groups where they lie. Only axes that the reshape merges are moved next to each other.
Value sink_through_reshape(Value input, const Shape& shape) {
  const Order order = look_through(input).order;
  std::vector<AxisGroup> groups = match_axes(input.graph(), input.shape(), shape);
  const auto stored_position = [&](const AxisGroup& group) {
    return group.from.empty() ? 0 : std::ranges::max(permuted(order, group.from));
  };
  if (std::ranges::is_sorted(groups, {}, stored_position)) return ops::reshape(input, shape);
  std::ranges::sort(groups, {}, stored_position);
  Order from = axes_where(input.shape(), true);
  Order to = axes_where(shape, true);
  for (const AxisGroup& group : groups) {
    from.insert(from.end(), group.from.begin(), group.from.end());
    to.insert(to.end(), group.to.begin(), group.to.end());
  }
  return ops::transpose(ops::reshape(ops::transpose(input, from), permuted(shape, to)), inverse_order(to));
}

}  // namespace

GraphPtr sink_transposes(const Graph& graph) {
  const Uses uses(graph);
  const std::set<const Node*> from_contractions = after_contractions(graph);
  return rewrite(graph, [&](const Node& old, const std::vector<Value>& inputs) -> Value {
    if (old.op == &ops::kTranspose) return ops::transpose(inputs[0], old.get(ops::kOrderAttr));
    // A concat that is an output, as a cache is, would be copied a second time.
    if (old.stage != ValueStage::run || (old.op == &ops::kConcat && uses.is_output(old.output()))) return {};
    if (old.op == &ops::kReshape) return sink_through_reshape(inputs[0], old.types[0].shape);
    return old.op->treats_axes_alike ? sink_through(old, inputs, leading_order(old, inputs, from_contractions))
                                     : Value();
  });
}

}  // namespace planish::passes
