#include "compiler/passes/low_precision.h"

#include <utility>

#include "compiler/passes/rewrite.h"
#include "ir/graph/ops.h"
#include "ir/graph/stored_weights.h"

namespace planish::passes {

using namespace graph;

namespace {

bool suits_low_precision(const Node& node, std::int64_t dot_group) {
  if (!suits_dot_groups(node, dot_group)) return false;
  const Value weights = node.inputs[1];
  return weights.dtype() == ElementType::f32 && node.inputs[0].dim(-1).is_constant() &&
         (weights.dim(-2) % dot_group == 0 || !node.get(kWindowAttr).is_padded());
}

/// The axis of a view's input that its `axis` comes from, if that still runs over the channels.
std::optional<int> axis_before(const Node& view, int axis) {
  if (view.op == &ops::kTranspose) return view.get(ops::kOrderAttr)[axis];
  if (view.op != &ops::kReshape || axis != view.output().rank() - 1 || view.inputs[0].rank() == 0) return std::nullopt;
  const Dim& length = view.inputs[0].dim(-1);
  if (!length.is_constant() || length == 1 || view.output().dim(-1) % length != 0) return std::nullopt;
  return view.inputs[0].rank() - 1;
}

/// Decides whether readers other than the products decode the operand. Only those beside convolutions do: a
/// transformer's residual stream stays in f32, since it is small and errors would add up along it.
void find_other_readers(LowPrecisionOperand& operand, const Uses& uses) {
  std::set<const Node*> own;
  for (const Node* product : operand.products) {
    own.insert(product);
    std::ranges::copy(views_between(operand.source, product->inputs[0]), std::inserter(own, own.end()));
  }
  bool can_decode = !uses.is_output(operand.source);
  operand.has_other_readers = !can_decode;
  for (const Node* user : uses.users(operand.source)) {
    if (own.contains(user)) continue;
    operand.has_other_readers = true;
    can_decode &= user->op->kind == OpKind::elementwise;
  }
  const Node& maker = operand.source.node();
  operand.replaces_source =
      operand.has_other_readers && can_decode && !maker.inputs.empty() && maker.op->kind != OpKind::control &&
      maker.types.size() == 1 && operand.axis == operand.source.rank() - 1 &&
      std::ranges::all_of(operand.products, [](const Node* node) { return node->op == &ops::kConv; });
}

class Bf16Coding final : public OperandCoding {
 public:
  Value encode(const LowPrecisionOperand& /*operand*/, Value source, const std::set<Value>& /*exclusive*/) override {
    return ops::cast(source, ElementType::bf16);
  }
  Value decode(const LowPrecisionOperand& /*operand*/, Value codes) override {
    return ops::cast(codes, ElementType::f32);
  }
  Value multiply(const LowPrecisionOperand& /*operand*/, const Node& product, Value codes, Value weights) override {
    return ops::widening(product, codes, ops::cast(weights, ElementType::bf16));
  }
};

}  // namespace

std::vector<const Node*> views_between(Value source, Value value) {
  std::vector<const Node*> views;
  for (; value != source; value = value.node().inputs[0]) views.insert(views.begin(), &value.node());
  return views;
}

bool suits_dot_groups(const Node& node, std::int64_t dot_group) {
  if (!ops::multiplies_by_weights(node)) return false;
  const Value weights = node.inputs[1];
  const Dim count = product(weights.shape());
  if (!count.is_constant() || count == 0) return false;
  const bool fills_dot_groups = weights.dim(-2) % dot_group == 0;
  if (node.op == &ops::kMatmul) return fills_dot_groups && count == weights.dim(-2) * weights.dim(-1);
  return !ops::is_depthwise(node) && (fills_dot_groups || node.get(ops::kGroupsAttr) == 1);
}

std::vector<LowPrecisionOperand> find_operands(const Graph& graph, std::int64_t dot_group,
                                               const std::function<bool(const Node&)>& wanted) {
  std::vector<LowPrecisionOperand> operands;
  for (const Node* node : live_nodes(graph)) {
    if (!suits_low_precision(*node, dot_group) || !wanted(*node)) continue;
    LowPrecisionOperand found{node->inputs[0], node->inputs[0].rank() - 1};
    while (const std::optional<int> axis = axis_before(found.source.node(), found.axis))
      found = {found.source.node().inputs[0], *axis};
    auto known = std::ranges::find_if(operands, [&](const LowPrecisionOperand& other) {
      return other.source == found.source && other.axis == found.axis;
    });
    found.number = operands.size();
    if (known == operands.end()) known = operands.insert(known, found);
    known->products.push_back(node);
  }
  const Uses uses(graph);
  for (LowPrecisionOperand& operand : operands) find_other_readers(operand, uses);
  return operands;
}

GraphPtr multiply_in_low_precision(const Graph& graph, const std::vector<LowPrecisionOperand>& operands,
                                   OperandCoding& coding) {
  const Uses uses(graph);
  std::map<const Node*, const LowPrecisionOperand*> operand_of;
  std::map<Value, const LowPrecisionOperand*> replaced;
  std::set<Value> only_encoded;
  for (const LowPrecisionOperand& operand : operands) {
    for (const Node* product : operand.products) operand_of[product] = &operand;
    if (operand.replaces_source) replaced[operand.source] = &operand;
    if (operand.replaces_source || !operand.has_other_readers) only_encoded.insert(operand.source);
  }
  std::map<const LowPrecisionOperand*, Value> codes;
  std::set<Value> exclusive;
  const auto multiply = [&](const Node& old, const std::vector<Value>& inputs) {
    const LowPrecisionOperand& operand = *operand_of.at(&old);
    const std::vector<const Node*> views = views_between(operand.source, old.inputs[0]);
    if (!codes.contains(&operand)) {
      Value source = inputs[0];
      for (std::size_t i = 0; i < views.size(); ++i) source = source.node().inputs[0];
      source.graph().label = source.node().label;
      codes[&operand] = coding.encode(operand, source, exclusive);
      source.graph().label = old.label;
    }
    return coding.multiply(operand, old, viewed(codes.at(&operand), views), inputs[1]);
  };
  return rewrite(graph, [&](const Node& old, const std::vector<Value>& inputs) {
    if (old.op->kind == OpKind::control) return Value();
    Value value = operand_of.contains(&old) ? multiply(old, inputs) : with_inputs(old, inputs);
    if (uses.has_one_use(old.output()) || only_encoded.contains(old.output())) exclusive.insert(value);
    if (!replaced.contains(old.output())) return value;
    const LowPrecisionOperand& operand = *replaced.at(old.output());
    value = coding.decode(operand, codes[&operand] = coding.encode(operand, value, exclusive));
    exclusive.insert(value);
    return value;
  });
}

std::unique_ptr<OperandCoding> bf16_coding() { return std::make_unique<Bf16Coding>(); }

Value padded_for(Window& window, Value x, Value fill) {
  const auto on_all_axes = [&](Shape& pads) {
    Shape all = std::exchange(pads, Shape(window.rank(), 0));
    all.insert(all.begin(), 0);
    all.emplace_back(0);
    return all;
  };
  return ops::pad(x, on_all_axes(window.pads_before), on_all_axes(window.pads_after), fill);
}

Value multiply_codes(const Node& product, Value codes, int zero, Value weights, std::int64_t weight_bits) {
  Node unpadded{product.op, {}, product.attributes};
  if (product.op == &ops::kConv && (zero != 0 || weights.dim(-2) % 4 != 0)) {
    Window window = product.get(kWindowAttr);
    codes = padded_for(window, codes, ops::scalar_like(codes, zero));
    unpadded.attributes.set(kWindowAttr, window);
  }
  return ops::widening(unpadded, codes, weights, weight_bits);
}

}  // namespace planish::passes
