#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/graph/attribute.h"

namespace planish::graph {

class Graph;
struct Node;
struct OpDef;

struct TensorType {
  ElementType dtype;
  Shape shape;

  bool operator==(const TensorType&) const = default;
  std::string str() const;
};

/// When a value can first be computed. Everything before `run` is computed while compiling.
enum class ValueStage : std::uint8_t {
  constant,   ///< Part of the model's structure, so it may be built into code.
  parameter,  ///< Depends on weights, so code only ever reads it from memory.
  run,
};

/// One result of a node. Valid as long as its graph.
class Value {
 public:
  Value() = default;
  Value(const Node& node, int result) : node_(&node), result_(result) {}

  const Node& node() const { return *node_; }
  int result() const { return result_; }
  Graph& graph() const;
  ValueStage stage() const;
  const TensorType& type() const;
  ElementType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return static_cast<int>(shape().size()); }
  /// A negative axis counts from the end.
  const Dim& dim(int axis) const { return shape().at(axis < 0 ? axis + rank() : axis); }
  bool is(const OpDef& op) const;

  explicit operator bool() const { return node_ != nullptr; }
  bool operator==(const Value&) const = default;
  /// The order of definition.
  std::strong_ordering operator<=>(const Value& other) const;

 private:
  const Node* node_ = nullptr;
  int result_ = 0;
};

struct Node {
  const OpDef* op = nullptr;
  std::vector<Value> inputs;
  Attributes attributes;
  /// The bodies of a branch, a loop or bands. A region sees only its own inputs, and the sizes.
  std::vector<std::shared_ptr<Graph>> regions;

  // Filled in by Graph::add.
  std::vector<TensorType> types;
  std::string label;  ///< The name of the model's own node that this came from.
  ValueStage stage = ValueStage::constant;
  int id = 0;
  Graph* graph = nullptr;

  Value output(int result = 0) const { return {*this, result}; }
  std::vector<Value> outputs() const;
  /// The data-dependent sizes that get their values when this node runs.
  Shape defined_sizes() const;
  /// Every size that the attributes hold: in shapes, and as a window's padding.
  Shape attribute_sizes() const;
  template <class T>
  bool has(AttributeKey<T> key) const {
    return attributes.has(key);
  }
  template <class T>
  decltype(auto) get(AttributeKey<T> key) const {
    return attributes.get(key);
  }
};

struct NamedValue {
  std::string name;
  Value value;
};

std::vector<Value> values_of(const std::vector<NamedValue>& named);

/// How many runs a session has started before this one. Random numbers depend on it.
inline const std::string kRunNumber = "$run";

/// The length of the session's own sequence before this run (see sequences.h), or 0 in a batched entry.
inline const std::string kPast = "$past";

/// A condition on free sizes, checked as soon as they are known.
struct Requirement {
  Dim non_negative;
  std::string message;
};

/// A value that an importer worked out at once, and the nodes that it replaces. `verify` compares the two.
struct Fold {
  Value unfolded;
  Value folded;
};

/// Nodes in an order of execution. It only grows: a pass builds a new graph from the old one.
class Graph {
 public:
  Graph() = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  /// Infers the node's types, or finds that the graph has it already. Throws UserError if its operands do not fit.
  const Node& add(Node node);
  /// Except in a region, each size is a constant or a bare symbol.
  Value add_input(const std::string& name, TensorType type);
  void add_output(const std::string& name, Value value) { outputs_.push_back({name, value}); }

  /// Throws UserError now if `a <= b` can never hold, and makes it a requirement if it only might.
  void require_at_most(const Dim& a, const Dim& b, const std::string& message);
  void require_equal(const Dim& a, const Dim& b, const std::string& message);

  /// Returns whether `a` and `b` are equal in every run that meets the requirements. Only single requirements are
  /// consulted, not what several imply together.
  bool are_equal(const Dim& a, const Dim& b) const;
  bool are_equal(const Shape& a, const Shape& b) const;

  /// Declares a size that gets its value from the session, not from the shape of an input.
  void declare_size(const std::string& name, std::int64_t typical) { sizes_->typical.try_emplace(name, typical); }
  /// Makes a data-dependent size: one that a node will define during the run, since the inputs' shapes do not decide
  /// it.
  Dim new_data_dependent_size(const std::string& hint, Interval range = {});
  bool is_data_dependent(const Dim& size) const;

  const std::deque<Node>& nodes() const { return nodes_; }
  const std::vector<NamedValue>& inputs() const { return inputs_; }
  const std::vector<NamedValue>& outputs() const { return outputs_; }
  const std::vector<Requirement>& requirements() const { return requirements_; }

  /// The free sizes, each with the value that cost models assume for it.
  const SizeValues& typical_sizes() const { return sizes_->typical; }
  std::int64_t typical(const Dim& size) const { return std::max<std::int64_t>(size.evaluate(sizes_->typical), 1); }

  /// An empty graph with the same requirements.
  std::unique_ptr<Graph> successor() const;
  /// An empty graph that shares this one's sizes.
  std::unique_ptr<Graph> new_region() const;
  bool is_region() const { return is_region_; }

  /// The label for the nodes that are added from now on.
  std::string label;
  std::vector<Fold> folds;

 private:
  struct Sizes {
    SizeValues typical;
    std::set<std::string> data_dependent;
  };

  std::deque<Node> nodes_;
  std::unordered_map<std::string, const Node*> by_definition_;
  std::vector<NamedValue> inputs_;
  std::vector<NamedValue> outputs_;
  std::vector<Requirement> requirements_;
  std::set<std::string> required_;  ///< The requirements as text, to find duplicates.
  std::shared_ptr<Sizes> sizes_ = std::make_shared<Sizes>();
  bool is_region_ = false;
};

using GraphPtr = std::unique_ptr<Graph>;

inline Graph& Value::graph() const { return *node_->graph; }
inline ValueStage Value::stage() const { return node_->stage; }
inline const TensorType& Value::type() const { return node_->types[result_]; }
inline bool Value::is(const OpDef& op) const { return node_->op == &op; }
inline std::strong_ordering Value::operator<=>(const Value& other) const {
  return std::pair(node_->id, result_) <=> std::pair(other.node_->id, other.result_);
}

/// The nodes that `roots` depend on, their own included, in order.
std::vector<const Node*> ancestors(const std::vector<Value>& roots);
/// The nodes that define sizes or commit state, and what they and the outputs depend on.
std::vector<const Node*> live_nodes(const Graph& graph);
/// Groups the requirements by the node after which they can be checked. The key null has those that the shapes of the
/// inputs decide.
std::map<const Node*, std::vector<Requirement>> schedule_requirements(const Graph& graph);

/// Who reads each value.
class Uses {
 public:
  explicit Uses(const Graph& graph);
  /// The live nodes that read `value`, each once for every operand that it is.
  const std::vector<const Node*>& users(Value value) const;
  bool is_output(Value value) const { return outputs_.contains(value); }
  bool has_one_use(Value value) const { return users(value).size() == 1 && !is_output(value); }

 private:
  std::map<Value, std::vector<const Node*>> users_;
  std::set<Value> outputs_;
};

/// The graph as people read it, in dumps and tests. A value is `%name` if it is computed at run time, and `@name` if
/// it is known before. Constants of one number stand in their readers' operands, and attributes that the result's type
/// shows are left out.
std::string print(const Graph& graph);
/// Every node with every attribute, the loops of routines included, so that different computations print differently.
std::string print_in_full(const Graph& graph);
/// Numbers the nodes from zero and leaves out their labels, so the text depends on nothing but the computation.
std::string print_computation(const std::vector<Value>& values);

/// Throws InternalError if an operand comes from later or elsewhere, or if a type is not what its rule gives.
void verify(const Graph& graph);

}  // namespace planish::graph
