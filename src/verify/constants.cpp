#include "verify/constants.h"

#include "base/convert.h"
#include "ir/graph/ops.h"
#include "verify/compare.h"

namespace planish::verify {

using namespace graph;

namespace {

using Folder = std::function<HostTensor(Value)>;

bool have_same_bytes(const HostTensor& a, const HostTensor& b) {
  return std::ranges::equal(a.buffer().bytes(), b.buffer().bytes());
}

bool only_moves(const Node* node) { return node->op->kind == OpKind::source || node->op->kind == OpKind::view; }

/// Returns whether the node can be computed from these sizes and no input.
bool needs_only(const Node& node, const SizeValues& sizes) {
  if (node.op == &ops::kInput || node.op->kind == OpKind::control) return false;
  std::set<std::string> symbols;
  for (const Dim& size : node.attribute_sizes()) size.collect_symbols(symbols);
  return std::ranges::all_of(symbols, [&](const std::string& symbol) { return sizes.contains(symbol); });
}

LayerVerdict wrong_constant(const Node& node, const HostTensor& folded, const HostTensor& unfolded) {
  const OutputComparison worst = compare({node.label, folded}, unfolded);
  return {.name = node.label,
          .nodes = {node.label},
          .operators = "constant",
          .algorithm = "folded",
          .type = describe(folded.dtype(), folded.shape()),
          .element = worst.worst_element,
          .expected = worst.expected,
          .actual = worst.actual,
          .share = kInfinity,
          .objection = fmt::format("element {} is folded to {:.9g}, but the model's nodes give {:.9g}",
                                   worst.worst_element, worst.actual, worst.expected)};
}

/// The last bit may differ long before it tips a decision, and the node where it does says the most.
const Node& first_to_depart(Value wrong, Unfolded& unfolded, const Folder& fold) {
  constexpr double kRounding = 1e-5;
  for (const Node* node : ancestors({wrong})) {
    const Value value = node->output();
    if (!only_moves(node) && compare({node->label, fold(value)}, unfolded.value_of(value)).error > kRounding)
      return *node;
  }
  return wrong.node();
}

void judge_graph(const Graph& graph, const SizeValues& sizes, const Folder& fold, Constants& found) {
  const auto blame = [&](const Node& node, const HostTensor& folded, const HostTensor& unfolded) {
    if (std::ranges::count(found.wrong, node.label, &LayerVerdict::name) == 0)
      found.wrong.push_back(wrong_constant(node, folded, unfolded));
  };
  Unfolded small(sizes);
  for (const auto& [unfolded, folded] : graph.folds) {
    const auto is_at_hand = [&](const Node* node) { return needs_only(*node, sizes); };
    if (!std::ranges::all_of(ancestors({unfolded, folded}), is_at_hand)) continue;
    ++found.count;
    const std::array results{small.value_of(folded), small.value_of(unfolded)};
    if (!have_same_bytes(results[0], results[1])) blame(unfolded.node(), results[0], results[1]);
  }

  std::set<Value> read;
  for (const NamedValue& output : graph.outputs()) read.insert(output.value);
  for (const Node* node : live_nodes(graph)) {
    if (node->stage == ValueStage::run) read.insert(node->inputs.begin(), node->inputs.end());
    // A region may not run, and then its sizes need make no sense.
    for (const auto& region : node->regions) judge_graph(*region, {}, fold, found);
  }
  for (const Value value : read) {
    if (value.stage() == ValueStage::run || std::ranges::all_of(ancestors({value}), only_moves)) continue;
    ++found.count;
    Unfolded unfolded;
    if (have_same_bytes(fold(value), unfolded.value_of(value))) continue;
    const Node& node = first_to_depart(value, unfolded, fold);
    blame(node, fold(node.output()), unfolded.value_of(node.output()));
  }
}

}  // namespace

HostTensor Unfolded::value_of(Value value) {
  for (const Node* node : ancestors({value})) {
    if (known_.contains(node->output())) continue;
    std::vector<HostTensor> operands;
    operands.reserve(node->inputs.size());
    for (const Value input : node->inputs) operands.push_back(known_.at(input));
    const HostTensor result = node->op->reference({*node, operands, sizes_})[0];
    const ElementType declared = node->types[0].dtype;
    const ElementType held = is_half(declared) && result.dtype() != declared ? ElementType::f32 : declared;
    known_.emplace(node->output(), convert(result, held));
  }
  return convert(known_.at(value), value.dtype());
}

Constants judge_constants(const Graph& source, const SizeValues& sizes, const Folder& fold) {
  Constants found;
  judge_graph(source, sizes, fold, found);
  return found;
}

}  // namespace planish::verify
