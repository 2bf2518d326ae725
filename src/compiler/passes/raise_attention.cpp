// Finds attention that a model spells out as a product, element-wise nodes, a softmax and a product, and makes it the
// primitive. The element-wise nodes become its score modifier. On the way, the pass takes away what would copy a KV
// cache: repeat_kv, a scale on the keys, and a concat of past and new keys that nothing else needs.
#include <optional>

#include "base/order.h"
#include "compiler/passes/half_operands.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"
#include "ir/graph/attention.h"
#include "ir/graph/interpreter.h"
#include "ir/graph/stored_weights.h"
#include "ir/layers/attention.h"

namespace planish::passes {

using namespace graph;
using ops::batch_axes_of;
using ops::with_matrix;

namespace {

bool have_one_matrix_shape(Value a, Value b) {
  return a.rank() >= 2 && b.rank() >= 2 && a.graph().are_equal(Shape{a.dim(-2), a.dim(-1)}, {b.dim(-2), b.dim(-1)});
}

/// What `x` is a reshape of, if only its batch axes change.
Value before_batch_reshapes(Value x) {
  while (x.is(ops::kReshape) && have_one_matrix_shape(x, x.node().inputs[0])) x = x.node().inputs[0];
  return x;
}

bool multiplies_two_activations(const Node& node) {
  return ops::is_dense_matmul(node) && node.inputs[0].dtype() == ElementType::f32 &&
         node.inputs[1].stage() == ValueStage::run &&
         std::ranges::none_of(node.inputs, [](Value input) { return product(input.shape()) == 0; });
}

bool is_constant_zero(Value x) {
  return x.stage() == ValueStage::constant && product(x.shape()) == 1 && precompute(x).values<float>()[0] == 0;
}

/// Returns whether each element of `node` comes from the same element of `operand`, in row-major order.
bool keeps_elements(const Node& node, Value operand) {
  return node.op == &ops::kReshape ||
         (node.op->kind == OpKind::elementwise && node.graph->are_equal(node.types[0].shape, operand.shape()));
}

Value with_last_axes_swapped(Value x) {
  if (const Value source = before_batch_reshapes(x); source != x)
    return ops::reshape(with_last_axes_swapped(source), with_matrix(batch_axes_of(x), x.dim(-1), x.dim(-2)));
  return ops::move_axis(x, x.rank() - 1, x.rank() - 2);
}

/// Returns whether `x` is a part of a larger tensor, as are the queries, keys and values that one product makes.
bool is_cut_out(Value x) {
  while (x.node().op->kind == OpKind::view && !x.is(ops::kSlice)) x = x.node().inputs[0];
  return x.is(ops::kSlice);
}

/// Returns whether `x` is only moved from an input, a concat or a larger tensor, so that no kernel could scale it on
/// the way.
bool is_only_moved(Value x) {
  if (is_cut_out(x)) return true;
  while (x.node().op->kind == OpKind::view) x = x.node().inputs[0];
  return x.node().op->kind == OpKind::source || x.is(ops::kConcat);
}

/// Undoes repeat_kv: `x` is [batch, heads, keys, width], and the result has each head of a GQA group only once.
Value without_repeated_heads(Value x) {
  const Value repeated = before_batch_reshapes(x);
  if (!repeated.is(ops::kBroadcast)) return x;
  const Value source = repeated.node().inputs[0];
  if (!have_one_matrix_shape(source, repeated)) return x;
  Dim group = 1;
  int axis = source.rank() - 3;
  for (; axis >= 0 && source.dim(axis) == 1 && x.dim(1) % (group * max(repeated.dim(axis), 1)) == 0; --axis)
    group *= repeated.dim(axis);
  for (; axis >= 0; --axis) {
    if (source.dim(axis) != repeated.dim(axis)) return x;
  }
  return group.is_constant() ? ops::reshape(source, {x.dim(0), x.dim(1) / group, x.dim(2), x.dim(3)}) : x;
}

/// Marks `attention` as both of the products that it replaces are marked.
Value with_half_operands(Value attention, const Node& first, const Node& second) {
  if (!attention.is(ops::kAttention) || !first.has(kHalfOperandsAttr) || !second.has(kHalfOperandsAttr) ||
      first.get(kHalfOperandsAttr) != second.get(kHalfOperandsAttr))
    return attention;
  const Node& node = attention.node();
  Node marked{node.op, node.inputs, node.attributes, node.regions};
  marked.attributes.set(kHalfOperandsAttr, first.get(kHalfOperandsAttr));
  return attention.graph().add(std::move(marked)).output();
}

class AttentionRaising {
 public:
  AttentionRaising(const Graph& graph, bool is_exact) : uses_(graph), is_exact_(is_exact) {}

  Value operator()(const Node& old, const std::vector<Value>& inputs) {
    for (std::size_t i = 0; i < inputs.size(); ++i) renamed_[old.inputs[i]] = inputs[i];
    if (!multiplies_two_activations(old) ||
        !old.graph->are_equal(batch_axes_of(old.output()), batch_axes_of(old.inputs[0])))
      return {};
    const auto [scores, undefined_rows] = operand_of_softmax(source_of_weights(old.inputs[0]));
    std::set<Value> visited;
    const Value products = scores ? find_products(scores, scores, visited) : Value();
    if (!products) return {};
    from_products_.clear();
    if (!is_read_only_by_attention(products, scores, old) || from_products_.contains(old.inputs[1])) return {};
    const Value raised = raise(products, scores, old, undefined_rows);
    return ops::reshape(with_half_operands(raised, products.node(), old), old.types[0].shape);
  }

 private:
  /// Looks back through reshapes of the batch axes, and through a rounding to f16 or bf16, which models in those types
  /// have after their softmax. The primitive keeps its weights in f32, so exact code must not lose that rounding.
  Value source_of_weights(Value weights) const {
    weights = before_batch_reshapes(weights);
    if (is_exact_ || !weights.is(ops::kCast)) return weights;
    const Value rounded = before_batch_reshapes(weights.node().inputs[0]);
    const bool is_round_trip =
        is_half(rounded.dtype()) && rounded.is(ops::kCast) && rounded.node().inputs[0].dtype() == ElementType::f32;
    return is_round_trip ? before_batch_reshapes(rounded.node().inputs[0]) : weights;
  }

  /// A graph holds each node once, so to build a softmax again is to test whether `weights` are that one.
  std::pair<Value, ops::UndefinedRows> operand_of_softmax(Value weights) const {
    const Node& last = weights.node();
    // PyTorch exports its safe softmax as where(isnan(weights), 0, weights).
    if (last.op == &ops::kSelect && is_constant_zero(last.inputs[1]) &&
        renamed_.at(last.inputs[0]) == ops::is_nan(renamed_.at(last.inputs[2])))
      return {operand_of_softmax(last.inputs[2]).first, ops::UndefinedRows::zero};
    if (last.op != &ops::kDiv || !ops::is_function(last.inputs[0].node(), "exp")) return {};
    const Value shifted = last.inputs[0].node().inputs[0];
    if (!shifted.is(ops::kSub)) return {};
    const Value scores = shifted.node().inputs[0];
    if (renamed_.at(weights) == ops::softmax(renamed_.at(scores), {scores.rank() - 1}))
      return {scores, ops::UndefinedRows::nan};
    if (renamed_.at(weights) == layers::masked_softmax(renamed_.at(scores)))
      return {scores, ops::UndefinedRows::zero_if_masked};
    return {};
  }

  /// The first product of queries and keys that `x` is an element-wise function of.
  static Value find_products(Value x, Value scores, std::set<Value>& visited) {
    if (multiplies_two_activations(x.node())) return have_one_matrix_shape(x, scores) ? x : Value();
    if (!visited.insert(x).second) return {};
    for (const Value input : x.node().inputs) {
      if (!keeps_elements(x.node(), input)) continue;
      if (const Value found = find_products(input, scores, visited)) return found;
    }
    return {};
  }

  /// Returns whether all that `x` leads to ends in `weighting`, and is element-wise up to `scores`.
  bool is_read_only_by_attention(Value x, Value scores, const Node& weighting) {
    if (!from_products_.insert(x).second) return true;
    if (uses_.is_output(x) || uses_.users(x).empty()) return false;
    return std::ranges::all_of(uses_.users(x), [&](const Node* user) {
      if (user->id >= weighting.id) return user == &weighting;
      if (user->types.size() != 1 || (user->id <= scores.node().id && !keeps_elements(*user, x))) return false;
      return is_read_only_by_attention(user->output(), scores, weighting);
    });
  }

  /// Builds `x` in the modifier. Beside what follows from the products, that takes the nodes of their size that nothing
  /// else reads, which would otherwise be stored.
  Value copy_into_modifier(Value x, const ops::Capture& capture, std::map<Value, Value>& copies) const {
    if (copies.contains(x)) return copies.at(x);
    std::vector<Value> inputs;
    for (const Value input : x.node().inputs) {
      const bool is_private = input.node().op->kind == OpKind::elementwise && input.stage() == ValueStage::run &&
                              uses_.has_one_use(input) && keeps_elements(x.node(), input);
      inputs.push_back(from_products_.contains(input) || is_private ? copy_into_modifier(input, capture, copies)
                                                                    : capture(renamed_.at(input)));
    }
    return copies[x] = with_inputs(x.node(), inputs);
  }

  Value raise(Value products, Value scores, const Node& weighting, ops::UndefinedRows undefined_rows) const {
    std::vector<Value> scales;
    const auto without_scale = [&](Value x) {
      if (is_exact_ || !x.is(ops::kMul) || product(x.node().inputs[1].shape()) != 1 ||
          !is_only_moved(x.node().inputs[0]))
        return x;
      scales.push_back(ops::reshape(x.node().inputs[1], {}));
      return x.node().inputs[0];
    };
    const Value keys = without_scale(renamed_.at(products.node().inputs[1]));
    Value queries = renamed_.at(products.node().inputs[0]);
    if (queries.is(ops::kMul) && is_cut_out(queries.node().inputs[0])) queries = without_scale(queries);
    // Where the model merges batch and heads, its queries often still have them apart.
    const Value split = before_batch_reshapes(queries);
    Shape axes = batch_axes_of(products);
    if (axes.size() == 1 && split.rank() == 4 && axes == batch_axes_of(queries)) axes = batch_axes_of(split);
    const Shape heads = axes.size() < 2 ? Shape{1, product(axes)} : Shape{axes[0], product(axes, 1)};
    const auto by_heads = [&](Value x, Value result) {
      return ops::reshape(ops::broadcast(x, with_matrix(batch_axes_of(result), 1, 1)),
                          with_matrix(heads, x.dim(-2), x.dim(-1)));
    };
    ops::AttentionOperands operands{by_heads(queries, products), by_heads(with_last_axes_swapped(keys), products),
                                    by_heads(renamed_.at(weighting.inputs[1]), weighting.output())};
    operands.undefined_rows = undefined_rows;
    const Value shared_keys = without_repeated_heads(operands.keys);
    const Value shared_values = without_repeated_heads(operands.values);
    if (shared_keys.dim(1) == shared_values.dim(1))
      std::tie(operands.keys, operands.values) = std::pair(shared_keys, shared_values);
    return ops::attention(operands, [&](Value given, const ops::Capture& capture) {
      Value scaled = given;
      for (const Value scale : scales) scaled = ops::mul(scaled, capture(scale));
      std::map<Value, Value> copies{{products, ops::reshape(scaled, products.shape())}};
      return ops::reshape(copy_into_modifier(scores, capture, copies), given.shape());
    });
  }

  Uses uses_;
  bool is_exact_;
  std::map<Value, Value> renamed_;  ///< From the old graph to the new.
  std::set<Value> from_products_;   ///< Of the attention at hand.
};

GraphPtr read_past_in_place(const Graph& graph) {
  const Uses uses(graph);
  const auto only_joins = [&](Value x) {
    return x.is(ops::kConcat) && x.node().inputs.size() == 2 && x.node().get(kAxisAttr) == 2 && uses.has_one_use(x);
  };
  return rewrite(graph, [&](const Node& old, const std::vector<Value>& inputs) -> Value {
    if (old.op != &ops::kAttention || !only_joins(old.inputs[1]) || !only_joins(old.inputs[2])) return {};
    ops::AttentionOperands operands = ops::attention_operands(old, inputs);
    const std::vector<Value>& keys = operands.keys.node().inputs;
    const std::vector<Value>& values = operands.values.node().inputs;
    if (!operands.is_dense() || operands.past_keys || !graph.are_equal(keys[0].dim(2), values[0].dim(2))) return {};
    std::tie(operands.past_keys, operands.keys) = std::pair(keys[0], keys[1]);
    std::tie(operands.past_values, operands.values) = std::pair(values[0], values[1]);
    return ops::attention_like(old, operands, {inputs.begin() + ops::first_capture(old), inputs.end()});
  });
}

}  // namespace

GraphPtr raise_attention(const Graph& graph, bool is_exact) {
  AttentionRaising raising(graph, is_exact);
  GraphPtr raised = rewrite(graph, std::ref(raising));
  // Exact code takes all keys as one block.
  return is_exact ? std::move(raised) : read_past_in_place(*raised);
}

}  // namespace planish::passes
