#include <utility>

#include "compiler/passes/half_operands.h"
#include "compiler/passes/rewrite.h"
#include "ir/graph/attention.h"
#include "ir/graph/copy.h"
#include "ir/graph/stored_weights.h"

namespace planish::passes {

using namespace graph;

namespace {

/// Tells apart the casts that widen one value for different readers. A graph holds each node once, and a cast that two
/// kernels shared would be a kernel of its own, with a result in f32.
constexpr AttributeKey<std::int64_t> kReaderAttr{"reader"};

/// Returns whether a cast of the result of `node` can be the end of its kernel.
bool takes_epilogue(const Node& node) {
  const OpKind kind = node.op->kind;
  // A cast to f32 is often of integers, whose other readers need every digit.
  return kind != OpKind::source && kind != OpKind::opaque && kind != OpKind::control && node.op != &ops::kCast;
}

class OperandNarrowing {
 public:
  OperandNarrowing(const Graph& graph, const Narrowing& narrowing)
      : narrowing_(narrowing), uses_(graph), halves_(find_halves(graph)) {
    const std::vector<const Node*> nodes = live_nodes(graph);
    for (const Node* node : nodes) {
      if (rounds_all_of_a_result(*node)) round_where_computed(node->inputs[0], node->types[0].dtype);
      const std::optional<ElementType> type = operand_type(*node);
      if (!type) continue;
      narrowed_[node] = *type;
      for (const Value operand : narrowable_operands(*node)) round_where_computed(operand, *type);
    }
    for (const Node* node : nodes) follow_stored_halves(*node);
  }

  std::vector<Value> operator()(Graph& target, const Node& old, Node draft) {
    for (std::size_t i = 0; i < old.inputs.size(); ++i) renamed_[old.inputs[i]] = draft.inputs[i];
    return rebuild(target, old, std::move(draft));
  }

 private:
  std::optional<ElementType> operand_type(const Node& node) const {
    const std::vector<Value> operands = narrowable_operands(node);
    if (operands.empty() || node.types[0].dtype != ElementType::f32) return std::nullopt;
    if (node.op == &ops::kMatmul && !narrowing_.narrows_matmuls) return std::nullopt;
    if (const auto type = common_half_type(halves_, operands)) return type;
    if (node.has(kHalfOperandsAttr)) return node.get(kHalfOperandsAttr);
    const bool is_asked_for = is_half(narrowing_.precision) && ops::multiplies_by_weights(node) &&
                              (node.op == &ops::kMatmul || !ops::is_depthwise(node));
    return is_asked_for ? std::optional(narrowing_.precision) : std::nullopt;
  }

  /// Returns whether `node` casts to halves what nothing else reads, so that the views before it may move halves.
  bool rounds_all_of_a_result(const Node& node) const {
    if (node.op != &ops::kCast || !is_half(node.types[0].dtype) || node.inputs[0].dtype() != ElementType::f32)
      return false;
    Value value = node.inputs[0];
    while (uses_.has_one_use(value) && value.node().op->kind == OpKind::view) value = value.node().inputs[0];
    return uses_.has_one_use(value) && !only_moves(value.node());
  }

  void round_where_computed(Value value, ElementType type) {
    if (value.stage() != ValueStage::run || halves_.contains(value) || !visited_.insert(value).second) return;
    if (only_moves(value.node())) {
      for (const Value input : value.node().inputs) round_where_computed(input, type);
    } else if (takes_epilogue(value.node()) && !uses_.is_output(value)) {
      stored_[value] = type;
    }
  }

  void follow_stored_halves(const Node& node) {
    if (node.stage != ValueStage::run || node.types.size() != 1 || node.types[0].dtype != ElementType::f32) return;
    if (halves_.contains(node.output())) {
      stored_[node.output()] = halves_.at(node.output());
    } else if (const auto type = common_half_type(stored_, node.inputs)) {
      if (only_moves(node)) stored_[node.output()] = *type;
      if (node.op == &ops::kPool && !narrowable_operands(node).empty()) narrowed_[&node] = *type;
    }
  }

  /// The value `old` as halves in the new graph. The rounding comes before all that only moves it.
  Value in_halves(Value old, ElementType type) {
    const std::pair key(old, type);
    if (const auto found = rounded_.find(key); found != rounded_.end()) return found->second;
    const Node& node = old.node();
    if (old.dtype() == type) return renamed_.at(old);
    if (widens_halves(node) && node.inputs[0].dtype() == type) return renamed_.at(node.inputs[0]);
    const bool is_moved = only_moves(node) && (old.stage() == ValueStage::run || halves_.contains(old));
    std::vector<Value> inputs;
    for (const Value input : is_moved ? node.inputs : std::vector<Value>()) inputs.push_back(in_halves(input, type));
    Graph& target = (is_moved ? inputs[0] : renamed_.at(old)).graph();
    const std::string readers_label = std::exchange(target.label, node.label);
    rounded_[key] = is_moved ? with_inputs(node, inputs) : ops::cast(renamed_.at(old), type);
    target.label = readers_label;
    return rounded_[key];
  }

  /// Widens a value that is stored as halves, with a cast that fuses with `reader` if any can.
  Value widened_for(const Node& reader, Value old) {
    Value halves = in_halves(old, stored_.at(old));
    const OpKind kind = reader.op->kind;
    if (kind != OpKind::elementwise && kind != OpKind::reduction && kind != OpKind::map)
      return ops::cast(halves, ElementType::f32);
    if (kind == OpKind::elementwise) halves = ops::broadcast(halves, reader.types[0].shape);
    std::map<const Node*, std::int64_t>& readers = readers_[halves];
    const std::int64_t number = readers.emplace(&reader, std::ssize(readers)).first->second;
    Node cast{&ops::kCast, {halves}, {{ops::kToAttr, ElementType::f32}}};
    cast.attributes.set(kReaderAttr, number);
    return halves.graph().add(std::move(cast)).output();
  }

  std::vector<Value> rebuild(Graph& target, const Node& old, Node draft) {
    if (only_moves(old) && stored_.contains(old.output()))
      return {ops::cast(in_halves(old.output(), stored_.at(old.output())), ElementType::f32)};
    if (old.op == &ops::kCast && common_half_type(stored_, old.inputs) == old.types[0].dtype)
      return {in_halves(old.inputs[0], old.types[0].dtype)};
    const auto narrowed = narrowed_.find(&old);
    const bool is_attention = old.op == &ops::kAttention;
    for (std::size_t i = 0; i < old.inputs.size(); ++i) {
      const Value input = old.inputs[i];
      if (narrowed != narrowed_.end() && (!is_attention || i == 1 || i == 2)) {
        draft.inputs[i] = in_halves(input, narrowed->second);
      } else if (stored_.contains(input)) {
        draft.inputs[i] = widened_for(old, input);
      }
    }
    if (narrowed != narrowed_.end() && !is_attention) draft.attributes.set(ops::kAccumulatorAttr, ElementType::f32);
    return target.add(std::move(draft)).outputs();
  }

  Narrowing narrowing_;
  Uses uses_;
  HalfTypes halves_;
  HalfTypes stored_;  ///< The values of f32 that all their readers take from halves.
  std::set<Value> visited_;
  std::map<const Node*, ElementType> narrowed_;
  std::map<Value, Value> renamed_;  ///< From the old graph to the new.
  std::map<std::pair<Value, ElementType>, Value> rounded_;
  std::map<Value, std::map<const Node*, std::int64_t>> readers_;
};

}  // namespace

GraphPtr narrow_operands(const Graph& graph, const Narrowing& narrowing) {
  OperandNarrowing pass(graph, narrowing);
  return copy_graph(graph, std::ref(pass));
}

}  // namespace planish::passes
