#include "ir/graph/graph.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "base/error.h"
#include "base/text.h"
#include "ir/graph/ops.h"
#include "ir/graph/state.h"
#include "ir/graph/work_limit.h"

namespace planish::graph {
namespace {

bool is_symbolic(const Shape& shape) { return !std::ranges::all_of(shape, &Dim::is_constant); }

ValueStage stage_of(const Node& node) {
  ValueStage stage = node.op->earliest_stage;
  for (const Value input : node.inputs) stage = std::max(stage, input.stage());
  return is_symbolic(node.attribute_sizes()) ? ValueStage::run : stage;
}

/// A key that two nodes share only if their results are the same. It is empty for a node that is expensive or
/// impossible to compare.
std::string definition_of(const Node& node) {
  constexpr std::int64_t kMostCompared = 8;
  if (!node.regions.empty() || node.op == &ops::kInput) return {};
  std::string text(node.op->name);
  for (const Value input : node.inputs) text += fmt::format(" {}.{}", input.node().id, input.result());
  for (const auto& [name, attribute] : node.attributes) {
    const auto* tensor = std::get_if<HostTensor>(&attribute);
    if (std::holds_alternative<Loader>(attribute) || (tensor && tensor->size() > kMostCompared)) return {};
    text += fmt::format(" {}={}", name, tensor ? describe(tensor->dtype(), tensor->shape()) : print(attribute));
    if (tensor) text.append(reinterpret_cast<const char*>(tensor->buffer().data()), tensor->buffer().size());
  }
  return text;
}

}  // namespace

std::string TensorType::str() const { return fmt::format("{}[{}]", name_of(dtype), join(shape, ",")); }

Shape Node::defined_sizes() const { return has(kDefinesAttr) ? get(kDefinesAttr) : Shape(); }

std::vector<Value> Node::outputs() const {
  std::vector<Value> results(types.size());
  for (int i = 0; i < std::ssize(results); ++i) results[i] = output(i);
  return results;
}

Shape Node::attribute_sizes() const {
  Shape sizes;
  const auto append = [&](const Shape& more) { sizes.insert(sizes.end(), more.begin(), more.end()); };
  for (const auto& [name, attribute] : attributes) {
    if (const auto* shape = std::get_if<Shape>(&attribute)) append(*shape);
    if (const auto* window = std::get_if<Window>(&attribute)) {
      append(window->pads_before);
      append(window->pads_after);
    }
  }
  return sizes;
}

std::vector<Value> values_of(const std::vector<NamedValue>& named) {
  std::vector<Value> values(named.size());
  std::ranges::transform(named, values.begin(), &NamedValue::value);
  return values;
}

std::vector<TensorType> declared_type(const Node& node) {
  return {{node.has(kElementTypeAttr) ? node.get(kElementTypeAttr) : node.inputs.at(0).dtype(),
           node.has(kShapeAttr) ? node.get(kShapeAttr) : node.inputs.at(0).shape()}};
}

const Node& Graph::add(Node node) {
  for (const Value input : node.inputs) PLANISH_CHECK(input && &input.graph() == this);
  WorkLimit::count_node();
  std::string definition = definition_of(node);
  if (const auto known = by_definition_.find(definition); known != by_definition_.end()) return *known->second;
  node.graph = this;
  node.id = static_cast<int>(nodes_.size());
  node.label = label;
  node.types = node.op->infer(node);
  node.stage = stage_of(node);
  for (const TensorType& type : node.types) {
    if (!is_symbolic(type.shape)) byte_size(type.dtype, evaluate(type.shape, {}));  // Refuses impossible shapes.
    WorkLimit::check_extents(type);
  }
  const Node& added = nodes_.emplace_back(std::move(node));
  if (!definition.empty()) by_definition_.emplace(std::move(definition), &added);
  return added;
}

Value Graph::add_input(const std::string& name, TensorType type) {
  // A leading free size is nearly always a batch, and latency at batch 1 matters most.
  constexpr std::int64_t kTypicalBatch = 1;
  constexpr std::int64_t kTypicalExtent = 224;
  for (std::size_t axis = 0; !is_region_ && axis < type.shape.size(); ++axis) {
    const std::string* symbol = type.shape[axis].symbol_name();
    PLANISH_CHECK(symbol || type.shape[axis].is_constant());
    if (symbol) sizes_->typical.try_emplace(*symbol, axis == 0 ? kTypicalBatch : kTypicalExtent);
  }
  const Value value =
      add({&ops::kInput, {}, {{kNameAttr, name}, {kElementTypeAttr, type.dtype}, {kShapeAttr, std::move(type.shape)}}})
          .output();
  inputs_.push_back({name, value});
  return value;
}

void Graph::require_at_most(const Dim& a, const Dim& b, const std::string& message) {
  if (provably_at_most(a, b)) return;
  if (provably_at_most(b + 1, a)) throw UserError("{}", message);
  const Dim slack = b - a;
  if (!required_.insert(slack.str()).second) return;
  requirements_.push_back({slack, label.empty() ? message : fmt::format("node '{}': {}", label, message)});
}

void Graph::require_equal(const Dim& a, const Dim& b, const std::string& message) {
  require_at_most(a, b, message);
  require_at_most(b, a, message);
}

bool Graph::are_equal(const Dim& a, const Dim& b) const {
  const auto at_most = [&](const Dim& x, const Dim& y) {
    return provably_at_most(x, y) || required_.contains((y - x).str());
  };
  // An extent of 1 broadcasts, so it never stands for another size.
  return a == b || (a != 1 && b != 1 && at_most(a, b) && at_most(b, a));
}

bool Graph::are_equal(const Shape& a, const Shape& b) const {
  return std::ranges::equal(a, b, [&](const Dim& x, const Dim& y) { return are_equal(x, y); });
}

Dim Graph::new_data_dependent_size(const std::string& hint, Interval range) {
  constexpr std::int64_t kTypicalSize = 64;
  std::string name = fmt::format("{}_{}", hint, sizes_->data_dependent.size());
  while (!sizes_->typical.emplace(name, std::clamp(kTypicalSize, range.low, range.high)).second) name += '_';
  sizes_->data_dependent.insert(name);
  return Dim::symbol(name, range);
}

bool Graph::is_data_dependent(const Dim& size) const {
  std::set<std::string> symbols;
  size.collect_symbols(symbols);
  return std::ranges::any_of(symbols,
                             [&](const std::string& symbol) { return sizes_->data_dependent.contains(symbol); });
}

GraphPtr Graph::successor() const {
  GraphPtr next = new_region();
  next->is_region_ = is_region_;
  next->requirements_ = requirements_;
  next->required_ = required_;
  return next;
}

GraphPtr Graph::new_region() const {
  auto region = std::make_unique<Graph>();
  region->sizes_ = sizes_;
  region->is_region_ = true;
  region->label = label;
  return region;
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
  std::vector<bool> is_live(graph.nodes().size());
  for (const NamedValue& output : graph.outputs()) is_live.at(output.value.node().id) = true;
  std::vector<const Node*> live;
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (!is_live[node.id] && node.op != &ops::kCommitState && !node.has(kDefinesAttr)) continue;
    live.push_back(&node);
    for (const Value input : node.inputs) is_live[input.node().id] = true;
  }
  std::ranges::reverse(live);
  return live;
}

std::map<const Node*, std::vector<Requirement>> schedule_requirements(const Graph& graph) {
  std::map<std::string, const Node*> definers;
  for (const Node& node : graph.nodes()) {
    for (const Dim& size : node.defined_sizes()) definers.emplace(*size.symbol_name(), &node);
  }
  std::map<const Node*, std::vector<Requirement>> schedule;
  for (const Requirement& requirement : graph.requirements()) {
    std::set<std::string> symbols;
    requirement.non_negative.collect_symbols(symbols);
    const Node* last = nullptr;
    for (const std::string& symbol : symbols) {
      const auto definer = definers.find(symbol);
      if (definer != definers.end() && (!last || last->id < definer->second->id)) last = definer->second;
    }
    schedule[last].push_back(requirement);
  }
  return schedule;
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
