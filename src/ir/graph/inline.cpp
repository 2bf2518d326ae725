#include "ir/graph/inline.h"

#include "base/error.h"
#include "ir/graph/control.h"
#include "ir/graph/copy.h"
#include "ir/graph/entropy.h"
#include "ir/graph/interpreter.h"
#include "ir/graph/op.h"
#include "ir/graph/routine.h"
#include "ir/graph/sequences.h"

namespace planish::graph {
namespace {

void pin(Shape& shape, const SizeValues& sizes) {
  for (Dim& size : shape) {
    // Random numbers stay those of the run.
    if (!size.depends_on(kRunNumber) && !size.depends_on(kEntropy)) size = size.evaluate(sizes);
  }
}

std::shared_ptr<const Routine> pinned(Routine routine, const SizeValues& sizes) {
  loop::Builder builder;
  for (const auto& [name, value] : sizes) builder.define(name, Dim(value));
  builder.splice(routine.body);
  routine.body = builder.finish();
  for (Routine::Scratch& scratch : routine.scratch) scratch.count = scratch.count.evaluate(sizes);
  return std::make_shared<const Routine>(std::move(routine));
}

Attributes pinned(Attributes attributes, const SizeValues& sizes) {
  for (auto& [name, attribute] : attributes) {
    if (auto* shape = std::get_if<Shape>(&attribute)) pin(*shape, sizes);
    if (auto* window = std::get_if<Window>(&attribute)) {
      pin(window->pads_before, sizes);
      pin(window->pads_after, sizes);
    }
    if (auto* routine = std::get_if<std::shared_ptr<const Routine>>(&attribute)) *routine = pinned(**routine, sizes);
  }
  return attributes;
}

/// A score modifier for operands of fixed sizes.
std::shared_ptr<Graph> pinned(const Graph& region, const Graph& outer, const SizeValues& sizes) {
  std::shared_ptr<Graph> result = outer.new_region();
  for (const auto& [name, value] : region.inputs()) {
    TensorType type = value.type();
    pin(type.shape, sizes);
    result->add_input(name, type);
  }
  const auto copy_pinned = [&](Graph& target, const Node& old, Node draft) {
    draft.attributes = pinned(old.attributes, sizes);
    return target.add(std::move(draft)).outputs();
  };
  result->add_output(region.outputs().at(0).name,
                     copy_nodes(*result, region, values_of(result->inputs()), copy_pinned)[0]);
  return result;
}

/// Returns whether the node has a data-dependent size that is not among `sizes`.
bool has_unknown_size(const Node& node, const SizeValues& sizes) {
  std::set<std::string> symbols;
  for (const Dim& size : node.attribute_sizes()) size.collect_symbols(symbols);
  for (const TensorType& type : node.types) {
    for (const Dim& size : type.shape) size.collect_symbols(symbols);
  }
  return std::ranges::any_of(symbols, [&](const std::string& symbol) {
    return !sizes.contains(symbol) && node.graph->is_data_dependent(Dim::symbol(symbol));
  });
}

/// Repeats the callee's checks of data, or all checks of a region. `measured` holds what its data-dependent sizes are
/// in `graph`.
void require_again(Graph& graph, const Graph& callee, const SizeValues& sizes,
                   const std::map<std::string, Dim>& measured) {
  const auto value_of = [&](const std::string& name) {
    return sizes.contains(name) ? sizes.at(name) : measured.at(name);
  };
  for (const auto& [non_negative, message] : callee.requirements()) {
    if (callee.is_region() || callee.is_data_dependent(non_negative))
      graph.require_at_most(0, non_negative.substitute(value_of), message);
  }
}

}  // namespace

std::vector<Value> inline_graph(Graph& graph, const Graph& callee, const std::vector<Value>& arguments) {
  if (arguments.size() != callee.inputs().size()) {
    throw UserError("the model has {} inputs, but {} were given", callee.inputs().size(), arguments.size());
  }
  std::vector<std::pair<ElementType, Extents>> types;
  types.reserve(arguments.size());
  for (const Value argument : arguments) types.emplace_back(argument.dtype(), evaluate(argument.shape(), {}));
  SizeValues sizes = bind_sizes(callee, types);
  std::map<std::string, Dim> measured;
  // The callee, and the side of each branch that the sizes choose.
  std::vector<const Graph*> taken{&callee};
  const NodeCopier copy_pinned = [&](Graph& target, const Node& old, Node draft) -> std::vector<Value> {
    if (old.op == &ops::kState || old.op == &ops::kSequenceInput)
      throw UserError(
          "the model keeps state between runs, so it cannot be a lazy operation; call it with evaluated arrays");
    if (old.op == &ops::kMeasure) {
      const Dim size = old.defined_sizes()[0];
      const Dim found = ops::measure(draft.inputs[0], size.bounds());
      measured.emplace(*size.symbol_name(), found);
      // A size that was measured only because its formula was too long is a constant now.
      if (found.is_constant()) sizes.emplace(*size.symbol_name(), found.constant());
      return draft.inputs;
    }
    if (old.op == &ops::kBranch && !has_unknown_size(old, sizes)) {
      const bool is_first = old.get(ops::kConditionAttr).evaluate(sizes) != 0;
      const auto middle = draft.inputs.begin() + std::ssize(old.regions[0]->inputs());
      return copy_nodes(target, *taken.emplace_back(old.regions[is_first ? 0 : 1].get()),
                        {is_first ? draft.inputs.begin() : middle, is_first ? middle : draft.inputs.end()},
                        copy_pinned);
    }
    if (old.op->kind == OpKind::control || has_unknown_size(old, sizes)) {
      throw UserError(
          "node '{}' branches, loops or has a size that data decides, so the model cannot be a lazy operation; "
          "call it with evaluated arrays",
          old.label);
    }
    draft.attributes = pinned(old.attributes, sizes);
    for (auto& region : draft.regions) region = pinned(*region, target, sizes);
    return target.add(std::move(draft)).outputs();
  };
  std::vector<Value> outputs = copy_nodes(graph, callee, arguments, copy_pinned);
  graph.label.clear();
  for (const Graph* each : taken) require_again(graph, *each, sizes, measured);
  return outputs;
}

}  // namespace planish::graph
