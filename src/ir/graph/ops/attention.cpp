#include "ir/graph/attention.h"

#include <tuple>

#include "base/error.h"
#include "base/text.h"
#include "ir/graph/interpreter.h"
#include "ir/graph/ops.h"

namespace planish::ops {

using namespace graph;

namespace {

/// The names of the optional operands that a node has, in their order.
constexpr AttributeKey<std::string> kOptionalOperandsAttr{"with"};
constexpr AttributeKey<UndefinedRows> kUndefinedRowsAttr{"undefined_rows"};

constexpr auto kOptionalOperands = std::to_array<std::pair<std::string_view, Value AttentionOperands::*>>({
    {"past_keys", &AttentionOperands::past_keys},
    {"past_values", &AttentionOperands::past_values},
    {"sequences", &AttentionOperands::sequences},
    {"key_starts", &AttentionOperands::key_starts},
    {"block_table", &AttentionOperands::block_table},
    {"begin", &AttentionOperands::begin},
    {"end", &AttentionOperands::end},
    {"sinks", &AttentionOperands::sinks},
    {"key_scales", &AttentionOperands::key_scales},
    {"value_scales", &AttentionOperands::value_scales},
});

Value add_attention(const AttentionOperands& operands, const std::vector<Value>& captures,
                    std::shared_ptr<Graph> modifier) {
  Node node{&kAttention, {operands.queries, operands.keys, operands.values}, {}, {std::move(modifier)}};
  std::vector<std::string_view> names;
  for (const auto& [name, member] : kOptionalOperands) {
    if (!(operands.*member)) continue;
    node.inputs.push_back(operands.*member);
    names.push_back(name);
  }
  node.inputs.insert(node.inputs.end(), captures.begin(), captures.end());
  if (!names.empty()) node.attributes.set(kOptionalOperandsAttr, join(names, " "));
  if (operands.undefined_rows != UndefinedRows::nan) node.attributes.set(kUndefinedRowsAttr, operands.undefined_rows);
  return operands.queries.graph().add(std::move(node)).output();
}

void require_attention_shapes(const AttentionOperands& operands) {
  const auto [queries, keys, values] = std::tie(operands.queries, operands.keys, operands.values);
  Graph& graph = queries.graph();
  const std::string misfit = fmt::format("the queries {}, keys {} and values {} of attention do not fit each other",
                                         queries.type().str(), keys.type().str(), values.type().str());
  const auto is_stored = [&](Value x) {
    const bool is_float = x.dtype() == ElementType::f32 || is_half(x.dtype());
    return x.rank() == 4 && (operands.key_scales ? x.dtype() == ElementType::i16 : is_float);
  };
  if (queries.dtype() != ElementType::f32 || queries.rank() != 4 || !is_stored(keys) || !is_stored(values))
    throw UserError("{}", misfit);
  const auto require = [&](Value operand, const Shape& shape) {
    PLANISH_CHECK(operand.rank() == std::ssize(shape));
    for (int axis = 0; axis < operand.rank(); ++axis) graph.require_equal(operand.dim(axis), shape[axis], misfit);
  };
  const Dim& batch = queries.dim(0);
  const Dim& kv_heads = keys.dim(1);
  const Dim& depth = queries.dim(3);
  graph.require_equal(queries.dim(1), operands.gqa_group() * kv_heads, misfit);
  if (operands.block_table) {
    require(keys, {keys.dim(0), kv_heads, depth, kPagePositions});
    require(values, {keys.dim(0), kv_heads, kPagePositions, values.dim(3)});
    graph.require_at_most(min(queries.dim(2) * operands.block_table.dim(1), 1), keys.dim(0), "there are no pages");
  } else {
    require(keys, {batch, kv_heads, keys.dim(2), depth});
    require(values, {batch, kv_heads, keys.dim(2), values.dim(3)});
  }
  if (operands.key_scales) {
    PLANISH_CHECK(operands.block_table && depth % 2 == 0 && operands.undefined_rows == UndefinedRows::nan);
    for (const Value scales : {operands.key_scales, operands.value_scales})
      require(scales, {keys.dim(0), kv_heads, kPagePositions});
  }
  if (operands.past_keys) {
    PLANISH_CHECK(operands.is_dense() && operands.past_keys.dtype() == keys.dtype() &&
                  operands.past_values.dtype() == values.dtype());
    require(operands.past_keys, {batch, kv_heads, operands.past_keys.dim(2), depth});
    require(operands.past_values, {batch, kv_heads, operands.past_keys.dim(2), values.dim(3)});
  }
  if (!operands.is_dense()) {
    PLANISH_CHECK(batch == 1 && !operands.block_table != !operands.key_starts);
    require(operands.sequences, {queries.dim(2)});
    const Dim count = operands.block_table ? operands.block_table.dim(0) : operands.key_starts.dim(0) - 1;
    graph.require_at_most(min(queries.dim(2), 1), count, "there are queries but no sequences");
  }
  for (const Value limit : {operands.begin, operands.end}) {
    if (limit) require(limit, {limit.dim(0) == 1 ? 1 : batch, limit.dim(1) == 1 ? 1 : queries.dim(2)});
  }
  if (operands.sinks) require(operands.sinks, {queries.dim(1)});
}

/// Kernels have only one product at hand when they compute its score, so the way from one to the other may not move it.
void check_modifier(const Graph& modifier) {
  std::set<const Node*> from_products{&modifier.inputs().at(0).value.node()};
  for (const Node* node : live_nodes(modifier)) {
    const OpKind kind = node->op->kind;
    PLANISH_CHECK(kind == OpKind::source || kind == OpKind::view || kind == OpKind::elementwise ||
                  kind == OpKind::lookup || node->inputs.empty());
    if (std::ranges::none_of(node->inputs, [&](Value input) { return from_products.contains(&input.node()); }))
      continue;
    PLANISH_CHECK(kind == OpKind::elementwise || node->op == &kReshape);
    from_products.insert(node);
  }
}

}  // namespace

const OpDef kAttention{
    .name = "attention",
    .kind = OpKind::contraction,
    .earliest_stage = ValueStage::run,
    .infer = [](const Node& node) -> std::vector<TensorType> {
      const Graph& modifier = *node.regions.at(0);
      check_modifier(modifier);
      const std::size_t first = first_capture(node);
      PLANISH_CHECK(node.inputs.size() + 1 == first + modifier.inputs().size());
      for (std::size_t i = first; i < node.inputs.size(); ++i)
        PLANISH_CHECK(node.inputs[i].dtype() == modifier.inputs()[i + 1 - first].value.dtype());
      const Value queries = node.inputs[0];
      return {{ElementType::f32, {queries.dim(0), queries.dim(1), queries.dim(2), node.inputs[2].dim(3)}}};
    },
    .reference =
        [](const ReferenceCall& call) {
          const AttentionReference steps(call);
          return std::vector{steps.weighted_values(steps.softmax(steps.modified(steps.products())))};
        },
};

Dim AttentionOperands::gqa_group() const {
  return queries.graph().are_equal(queries.dim(1), keys.dim(1)) ? 1 : max(queries.dim(1) / max(keys.dim(1), 1), 1);
}

Dim AttentionOperands::most_keys() const {
  if (block_table) return block_table.dim(1) * kPagePositions;
  return past_keys ? past_keys.dim(2) + keys.dim(2) : keys.dim(2);
}

Value attention(AttentionOperands operands, const ScoreModifier& modifier) {
  Graph& graph = operands.queries.graph();
  for (Value* shared : {&operands.keys, &operands.values}) {
    if (operands.is_dense() && shared->rank() == 4 && shared->dim(0) == 1)
      *shared = broadcast(*shared, {operands.queries.dim(0), 1, 1, 1});
  }
  require_attention_shapes(operands);

  const std::shared_ptr<Graph> region = graph.new_region();
  region->label.clear();
  const Value products = region->add_input("products", {ElementType::f32, operands.scores_shape()});
  std::vector<Value> captures;
  const Value scores = modifier(products, [&](Value outer) {
    if (outer.stage() == ValueStage::constant && product(outer.shape()) == 1)
      return constant(*region, precompute(outer));
    const auto number = std::ranges::find(captures, outer) - captures.begin();
    if (number == std::ssize(captures)) {
      captures.push_back(outer);
      region->add_input(fmt::format("captured{}", number), outer.type());
    }
    return region->inputs()[number + 1].value;
  });
  PLANISH_CHECK(scores.dtype() == ElementType::f32);
  const std::string misfit =
      fmt::format("a mask or a bias makes the scores {} of attention {}", products.type().str(), scores.type().str());
  if (scores.rank() != products.rank()) throw UserError("{}", misfit);
  // A mask may have a free size where the queries have a fixed one.
  for (int axis = 0; axis < scores.rank(); ++axis) region->require_equal(scores.dim(axis), products.dim(axis), misfit);
  region->add_output("scores", reshape(scores, products.shape()));
  // No host program runs the region, so the outer graph checks its sizes.
  for (const auto& [non_negative, message] : region->requirements()) graph.require_at_most(0, non_negative, message);
  return add_attention(operands, captures, region);
}

Value attention_like(const Node& old, const AttentionOperands& operands, const std::vector<Value>& captures) {
  require_attention_shapes(operands);
  return add_attention(operands, captures, old.regions[0]);
}

AttentionOperands attention_operands(const Node& node, const std::vector<Value>& inputs) {
  AttentionOperands operands{inputs[0], inputs[1], inputs[2]};
  const std::string names = node.has(kOptionalOperandsAttr) ? node.get(kOptionalOperandsAttr) : "";
  auto next = inputs.begin() + 3;
  for (const auto& [name, member] : kOptionalOperands) {
    if (names.find(name) != std::string::npos) operands.*member = *next++;
  }
  if (node.has(kUndefinedRowsAttr)) operands.undefined_rows = node.get(kUndefinedRowsAttr);
  return operands;
}

std::size_t first_capture(const Node& node) {
  return node.has(kOptionalOperandsAttr) ? 4 + std::ranges::count(node.get(kOptionalOperandsAttr), ' ') : 3;
}

}  // namespace planish::ops
