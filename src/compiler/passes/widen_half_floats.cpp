// A value of f16 or bf16 becomes one of f32 wherever it may hold more than its type does: from the node that computes
// it up to a cast or an output. Values that are only moved from inputs and weights keep their type.
#include "compiler/passes/half_operands.h"
#include "compiler/passes/passes.h"
#include "ir/graph/attention.h"
#include "ir/graph/control.h"
#include "ir/graph/copy.h"
#include "ir/graph/stored_weights.h"

namespace planish::passes {

using namespace graph;

namespace {

using ops::Values;

Value in_f32(Value x) { return is_half(x.dtype()) ? ops::cast(x, ElementType::f32) : x; }

Values in_f32(Values values) {
  for (Value& value : values) value = in_f32(value);
  return values;
}

Values in_declared_types(const Node& old, Values inputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i] = ops::cast(inputs[i], old.inputs[i].dtype());
  return inputs;
}

/// Leaves out a cast that only undoes a widening.
Value cast_back(Value x, ElementType to) {
  const bool undoes =
      is_half(to) && x.dtype() == ElementType::f32 && x.is(ops::kCast) && x.node().inputs[0].dtype() == to;
  return undoes ? x.node().inputs[0] : ops::cast(x, to);
}

class Widening {
 public:
  explicit Widening(bool marks_operands) : marks_operands_(marks_operands) {}

  /// The inputs take the types of `arguments`. A region's results stay in f32, and the whole graph's are rounded.
  GraphPtr run(const Graph& graph, std::span<const Value> arguments, bool rounds_outputs) const {
    GraphPtr next = graph.successor();
    for (std::size_t i = 0; i < graph.inputs().size(); ++i) {
      const auto& [name, value] = graph.inputs()[i];
      next->add_input(name, {arguments[i].dtype(), value.shape()});
    }
    const HalfTypes halves = marks_operands_ ? find_halves(graph) : HalfTypes();
    const Values results =
        copy_nodes(*next, graph, values_of(next->inputs()), [&](Graph& target, const Node& old, Node node) {
          if (const auto type = halves.empty() ? std::nullopt : common_half_type(halves, narrowable_operands(old)))
            node.attributes.set(kHalfOperandsAttr, *type);
          return rebuild(target, old, std::move(node));
        });
    for (std::size_t i = 0; i < results.size(); ++i) {
      const auto& [name, value] = graph.outputs()[i];
      next->label = value.node().label;
      next->add_output(name, rounds_outputs ? ops::cast(results[i], value.dtype()) : in_f32(results[i]));
    }
    return next;
  }

 private:
  Values rebuild(Graph& graph, const Node& old, Node node) const {
    const Values& inputs = node.inputs;
    if (old.op == &ops::kRetype) return inputs;
    if (old.op == &ops::kCast) return {cast_back(inputs[0], old.types[0].dtype)};
    const bool has_wide_input = !std::ranges::equal(inputs, old.inputs, {}, &Value::dtype, &Value::dtype);
    if (old.op == &ops::kScatter && has_wide_input) {
      const auto combining = old.has(kReductionAttr) ? std::optional(old.get(kReductionAttr)) : std::nullopt;
      const Value x = ops::broadcast(in_f32(inputs[0]), old.types[0].shape);
      return {ops::scatter(x, inputs[1], in_f32(inputs[2]), combining)};
    }
    const OpKind kind = old.op->kind;
    // Attention's kernels widen keys and values as they read them.
    if (old.op == &ops::kAttention) return graph.add(std::move(node)).outputs();
    if (kind == OpKind::control) {
      widen_regions(old, node);
    } else if (kind == OpKind::opaque || old.op == &ops::kBitCast || ops::reads_stored_weights(old)) {
      node.inputs = in_declared_types(old, node.inputs);
    } else if (has_wide_input || kind == OpKind::elementwise || kind == OpKind::reduction ||
               kind == OpKind::contraction) {
      node.inputs = in_f32(node.inputs);
    }
    return graph.add(std::move(node)).outputs();
  }

  void widen_regions(const Node& old, Node& node) const {
    if (old.op == &ops::kRepeat) {
      for (std::int64_t i = 0; i < old.get(ops::kCarriedAttr); ++i) node.inputs[i] = in_f32(node.inputs[i]);
    }
    std::span<const Value> arguments = node.inputs;
    for (auto& region : node.regions) {
      region = run(*region, arguments, false);
      arguments = arguments.subspan(region->inputs().size());
    }
  }

  bool marks_operands_;
};

}  // namespace

GraphPtr widen_half_floats(const Graph& graph, bool marks_operands) {
  return Widening(marks_operands).run(graph, values_of(graph.inputs()), true);
}

}  // namespace planish::passes
