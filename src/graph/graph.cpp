#include "graph/graph.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "base/text.h"
#include "graph/ops.h"

namespace planish::graph {
namespace {

bool is_symbolic(const Shape& shape) { return !std::ranges::all_of(shape, &Dim::is_constant); }

Stage stage_of(const Node& node) {
  Stage stage = node.op->earliest_stage;
  for (const Value input : node.inputs) stage = std::max(stage, input.stage());
  for (const auto& [name, attribute] : node.attributes) {
    const auto* shape = std::get_if<Shape>(&attribute);
    const auto* window = std::get_if<Window>(&attribute);
    if (shape && is_symbolic(*shape)) return Stage::run;
    if (window && (is_symbolic(window->pads_before) || is_symbolic(window->pads_after))) return Stage::run;
  }
  return stage;
}

}  // namespace

std::string TensorType::str() const { return fmt::format("{}[{}]", name_of(dtype), join(shape, ",")); }

const Node& Graph::add(Node node) {
  for (const Value input : node.inputs) PLANISH_CHECK(input && &input.graph() == this);
  node.graph = this;
  node.id = static_cast<int>(nodes_.size());
  node.label = label;
  node.types = node.op->infer(node);
  node.stage = stage_of(node);
  for (const TensorType& type : node.types) {
    if (!is_symbolic(type.shape)) byte_size(type.dtype, evaluate(type.shape, {}));  // Refuses impossible shapes.
  }
  return nodes_.emplace_back(std::move(node));
}

Value Graph::add_input(const std::string& name, TensorType type) {
  // A leading free size is nearly always a batch, and latency at batch 1 matters most.
  constexpr std::int64_t kTypicalBatch = 1;
  constexpr std::int64_t kTypicalExtent = 224;
  for (std::size_t axis = 0; axis < type.shape.size(); ++axis) {
    const std::string* symbol = type.shape[axis].symbol_name();
    PLANISH_CHECK(symbol || type.shape[axis].is_constant());
    if (symbol) typical_sizes_.emplace(*symbol, axis == 0 ? kTypicalBatch : kTypicalExtent);
  }
  const Value value =
      add({&ops::kInput, {}, {{"name", name}, {"dtype", type.dtype}, {"shape", std::move(type.shape)}}}).output();
  inputs_.push_back({name, value});
  return value;
}

void Graph::require_at_most(const Dim& a, const Dim& b, const std::string& message) {
  if (provably_at_most(a, b)) return;
  if (provably_at_most(b + 1, a)) throw UserError("{}", message);
  const Dim slack = b - a;
  if (std::ranges::find(requirements_, slack, &Requirement::non_negative) != requirements_.end()) return;
  requirements_.push_back({slack, label.empty() ? message : fmt::format("node '{}': {}", label, message)});
}

void Graph::require_equal(const Dim& a, const Dim& b, const std::string& message) {
  require_at_most(a, b, message);
  require_at_most(b, a, message);
}

GraphPtr Graph::successor() const {
  auto next = std::make_unique<Graph>();
  next->requirements_ = requirements_;
  return next;
}

std::vector<const Node*> ancestors(const std::vector<Value>& roots) {
  std::unordered_set<const Node*> seen;
  std::vector<const Node*> found;
  const auto visit = [&](const std::vector<Value>& values) {
    for (const Value value : values) {
      if (seen.insert(&value.node()).second) found.push_back(&value.node());
    }
  };
  visit(roots);
  for (std::size_t next = 0; next < found.size();) visit(found[next++]->inputs);
  std::ranges::sort(found, {}, &Node::id);
  return found;
}

std::vector<const Node*> live_nodes(const Graph& graph) {
  std::vector<Value> roots;
  for (const NamedValue& output : graph.outputs()) roots.push_back(output.value);
  return ancestors(roots);
}

Uses::Uses(const Graph& graph) {
  for (const Node* node : live_nodes(graph)) {
    for (const Value input : node->inputs) users_[input].push_back(node);
  }
  for (const NamedValue& output : graph.outputs()) outputs_.insert(output.value);
}

const std::vector<const Node*>& Uses::users(Value value) const {
  static const std::vector<const Node*> kNobody;
  const auto found = users_.find(value);
  return found == users_.end() ? kNobody : found->second;
}

void verify(const Graph& graph) {
  for (const Node& node : graph.nodes()) {
    for (const Value input : node.inputs) {
      PLANISH_CHECK(&input.graph() == &graph && input.node().id < node.id);
      PLANISH_CHECK(input.result() < std::ssize(input.node().types));
    }
    PLANISH_CHECK(node.op->infer(node) == node.types && stage_of(node) == node.stage);
    std::set<std::string> symbols;
    for (const TensorType& type : node.types) {
      for (const Dim& size : type.shape) size.collect_symbols(symbols);
    }
    for (const std::string& symbol : symbols) {
      if (!graph.typical_sizes().contains(symbol)) throw InternalError("no input binds the size '{}'", symbol);
    }
    for (const auto& region : node.regions) verify(*region);
  }
  for (const NamedValue& output : graph.outputs()) PLANISH_CHECK(output.value && &output.value.graph() == &graph);
}

}  // namespace planish::graph
