#include "compiler/driver/entries.h"

#include <unordered_map>

#include "base/error.h"
#include "base/text.h"
#include "compiler/driver/recipe.h"
#include "ir/graph/ops.h"
#include "ir/graph/sequences.h"

namespace planish::compiler {
namespace {

/// Copies weights from several graphs into one, whose `add` finds the nodes that it has already.
class WeightMerger {
 public:
  graph::Value merge(graph::Value weight) {
    for (const graph::Node* node : ancestors(std::vector{weight})) {
      if (!copies_.contains(node)) copies_[node] = &copy(*node);
    }
    return copy_of(weight);
  }

  graph::GraphPtr merged = std::make_unique<graph::Graph>();

 private:
  graph::Value copy_of(graph::Value value) const { return copies_.at(&value.node())->output(value.result()); }

  const graph::Node& copy(const graph::Node& node) {
    // A graph does not compare large tensors, so those are told by their identity.
    const std::pair tensor(tensor_identity(node), node.types[0].str());
    if (const auto known = tensors_.find(tensor); known != tensors_.end()) return *known->second;
    graph::Node made{node.op, node.inputs, node.attributes};
    for (graph::Value& input : made.inputs) input = copy_of(input);
    merged->label = node.label;
    const graph::Node& added = merged->add(std::move(made));
    if (tensor.first) tensors_.emplace(tensor, &added);
    return added;
  }

  std::unordered_map<const graph::Node*, const graph::Node*> copies_;
  std::map<std::pair<const void*, std::string>, const graph::Node*> tensors_;
};

/// A graph that computes with the length of the session's own sequence can serve no other sequence.
bool can_be_batched(const graph::Graph& graph) {
  const auto reads_past_length = [](const graph::Node* node) {
    return node->op == &ops::kSizes && std::ranges::any_of(node->get(ops::kSizesAttr), [](const Dim& size) {
             return size.depends_on(graph::kPast);
           });
  };
  return !sequence_inputs(graph).empty() && std::ranges::none_of(live_nodes(graph), reads_past_length);
}

}  // namespace

EntryGraphs::EntryGraphs(std::vector<EntryGraph> list) : list_(std::move(list)) {
  PLANISH_CHECK(!list_.empty());
  for (const EntryGraph& entry : list_) {
    if (entry.name != c_identifier(entry.name))
      throw UserError("'{}' cannot name an entry; expected a C identifier", entry.name);
  }
}

std::vector<EntrySignature> entry_signatures(const EntryBodies& bodies) {
  std::vector<EntrySignature> entries;
  const auto add = [&](EntrySignature entry) {
    if (std::ranges::count(entries, entry.name, &EntrySignature::name) > 0)
      throw UserError("two entries are named '{}'; give each its own name", entry.name);
    entries.push_back(std::move(entry));
  };
  for (std::size_t i = 0; i < bodies.size(); ++i) add({bodies[i].name, i, bodies[i].graph->inputs()});
  for (std::size_t i = 0; i < bodies.size(); ++i) {
    if (can_be_batched(*bodies[i].graph))
      add({bodies[i].name == kMainEntry ? "batch" : bodies[i].name + "_batch", i, batched_inputs(*bodies[i].graph)});
  }
  return entries;
}

std::vector<graph::StateType> shared_states(const EntryBodies& bodies) {
  std::vector<graph::StateType> states;
  for (const EntryBody& body : bodies) {
    for (const graph::StateType& state : body.programs[0].states) {
      const auto known = std::ranges::find(states, state.name, &graph::StateType::name);
      if (known == states.end()) {
        states.push_back(state);
      } else if (*known != state) {
        throw UserError("the state '{}' has {} of {} in the entry '{}', but {} of {} in an earlier one", state.name,
                        name_of(state.pool), describe(state.dtype, state.shape), body.name, name_of(known->pool),
                        describe(known->dtype, known->shape));
      }
    }
  }
  return states;
}

void share_kernels(EntryBodies& bodies) {
  for (std::size_t cpu = 0; cpu < bodies[0].programs.size(); ++cpu) {
    std::vector<loop::Function> all;
    std::unordered_map<std::string, std::string> by_definition;
    for (EntryBody& body : bodies) {
      kernels::Program& program = body.programs[cpu];
      std::map<std::string, std::string> renamed;
      for (loop::Function& kernel : program.kernels) {
        const auto [known, is_new] = by_definition.emplace(print_definition(kernel), kernel.name + "." + body.name);
        renamed[kernel.name] = known->second;
        if (is_new) all.emplace_back(std::move(kernel)).name = known->second;
      }
      program.kernels.clear();
      for (kernels::Step& step : program.steps) step.kernel = renamed.at(step.kernel);
    }
    bodies[0].programs[cpu].kernels = std::move(all);
  }
}

graph::GraphPtr share_weights(EntryBodies& bodies) {
  WeightMerger merger;
  for (EntryBody& body : bodies) {
    for (kernels::Program& program : body.programs) {
      for (graph::Value& weight : program.weights) weight = merger.merge(weight);
    }
  }
  return std::move(merger.merged);
}

}  // namespace planish::compiler
