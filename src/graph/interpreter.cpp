#include "graph/interpreter.h"

#include <numeric>

#include "base/convert.h"
#include "base/error.h"
#include "graph/ops.h"
#include "graph/reference.h"

namespace planish::graph {
namespace {

/// Holds each tensor only until its last use.
std::vector<Tensor> compute(const std::vector<Value>& roots, std::map<Value, Tensor> known, const SizeValues& sizes) {
  const std::vector<const Node*> nodes = ancestors(roots);
  std::map<Value, int> pending_uses;
  for (const Value root : roots) ++pending_uses[root];
  for (const Node* node : nodes) {
    for (const Value input : node->inputs) ++pending_uses[input];
  }
  const auto take = [&](const std::vector<Value>& values) {
    std::vector<Tensor> tensors;
    for (const Value value : values) {
      tensors.push_back(known.at(value));
      if (--pending_uses[value] == 0) known.erase(value);
    }
    return tensors;
  };
  for (const Node* node : nodes) {
    if (known.contains(node->output())) continue;
    const std::vector<Tensor> results = node->op->reference({*node, take(node->inputs), sizes});
    for (int i = 0; i < std::ssize(results); ++i) {
      PLANISH_CHECK(results[i].shape() == evaluate(node->types[i].shape, sizes));
      known.emplace(node->output(i), results[i]);
    }
  }
  return take(roots);
}

/// The elements of small integer and boolean tensors, as symbolic sizes.
class SizeTracker {
 public:
  const std::optional<Shape>& of(Value value) {
    const auto found = known_.find(value);
    return found != known_.end() ? found->second : known_.emplace(value, work_out(value)).first->second;
  }

 private:
  std::optional<Shape> work_out(Value value) {
    const bool is_boolean = value.dtype() == DType::boolean;
    if (!is_boolean && !is_integer(value.dtype())) return std::nullopt;
    if (!std::ranges::all_of(value.shape(), &Dim::is_constant)) return std::nullopt;
    const Node& node = value.node();
    if (value.is(ops::kSizes)) return node.get<Shape>("values");
    if (value.stage() == Stage::constant) {
      const Tensor numbers = convert(precompute(value), DType::i64);
      return Shape(numbers.values<std::int64_t>().begin(), numbers.values<std::int64_t>().end());
    }
    const bool moves = node.op->kind == OpKind::view || node.op->kind == OpKind::concat;
    if (!moves && !node.op->on_sizes) return std::nullopt;

    // Each operand becomes a tensor of positions in `pool`, which the reference can then move or broadcast.
    Shape pool;
    std::vector<Tensor> positions;
    for (const Value input : node.inputs) {
      const std::optional<Shape>& elements = of(input);
      if (!elements) return std::nullopt;
      Extents numbers(elements->size());
      std::iota(numbers.begin(), numbers.end(), std::ssize(pool));
      positions.push_back(Tensor::of(DType::i64, evaluate(input.shape(), {}), numbers));
      pool.insert(pool.end(), elements->begin(), elements->end());
    }
    std::optional<Shape> result = moves ? moved(node, positions, pool) : computed(node, positions, pool);
    const auto is_truth = [](const Dim& element) { return element == 0 || element == 1; };
    return is_boolean && result && !std::ranges::all_of(*result, is_truth) ? std::nullopt : result;
  }

  static std::optional<Shape> moved(const Node& node, const std::vector<Tensor>& positions, const Shape& pool) {
    for (const auto& [name, attribute] : node.attributes) {
      const auto* shape = std::get_if<Shape>(&attribute);
      if (shape && !std::ranges::all_of(*shape, &Dim::is_constant)) return std::nullopt;
    }
    const Tensor chosen = node.op->reference({node, positions, {}})[0];
    Shape result;
    for (const std::int64_t position : chosen.values<std::int64_t>()) result.push_back(pool[position]);
    return result;
  }

  static std::optional<Shape> computed(const Node& node, std::vector<Tensor> positions, const Shape& pool) {
    for (Tensor& operand : positions) operand = broadcast_elements(operand, evaluate(node.types[0].shape, {}));
    Shape result;
    for (std::int64_t i = 0; i < positions[0].size(); ++i) {
      Shape operands;
      for (const Tensor& operand : positions) operands.push_back(pool[operand.values<std::int64_t>()[i]]);
      const std::optional<Dim> element = node.op->on_sizes(operands);
      if (!element) return std::nullopt;
      result.push_back(*element);
    }
    return result;
  }

  std::map<Value, std::optional<Shape>> known_;
};

}  // namespace

SizeValues bind_sizes(const Graph& graph, const std::vector<std::pair<DType, Extents>>& inputs) {
  PLANISH_CHECK(inputs.size() == graph.inputs().size());
  SizeValues sizes;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto& [name, value] = graph.inputs()[i];
    const auto& [dtype, shape] = inputs[i];
    bool fits = dtype == value.dtype() && shape.size() == value.shape().size();
    for (int axis = 0; fits && axis < value.rank(); ++axis) {
      if (const std::string* symbol = value.dim(axis).symbol_name()) sizes.emplace(*symbol, shape[axis]);
      fits = value.dim(axis).evaluate(sizes) == shape[axis];
    }
    if (!fits) throw UserError("input '{}': expected {}, got {}", name, value.type().str(), describe(dtype, shape));
  }
  for (const Requirement& requirement : graph.requirements()) {
    if (requirement.non_negative.evaluate(sizes) >= 0) continue;
    throw UserError("the inputs' sizes do not fit the model: {}", requirement.message);
  }
  return sizes;
}

std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& inputs) {
  std::vector<std::pair<DType, Extents>> types;
  std::map<Value, Tensor> known;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    types.emplace_back(inputs[i].dtype(), inputs[i].shape());
    known.emplace(graph.inputs().at(i).value, inputs[i]);
  }
  const SizeValues sizes = bind_sizes(graph, types);
  std::vector<Value> roots;
  for (const NamedValue& output : graph.outputs()) roots.push_back(output.value);
  return compute(roots, std::move(known), sizes);
}

Tensor precompute(Value value) {
  PLANISH_CHECK(value.stage() != Stage::run);
  return convert(compute({value}, {}, {})[0], value.dtype());
}

std::optional<Shape> known_sizes(Value value) { return SizeTracker().of(value); }

}  // namespace planish::graph
