#include "base/convert.h"
#include "compiler/passes/low_precision.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"
#include "ir/graph/arithmetic.h"
#include "ir/graph/interpreter.h"

namespace planish::passes {

using namespace graph;

namespace {

/// Integers times a scale, as a quantised file spells its tensors, under some views.
struct ScaledIntegers {
  Value integers;  ///< i32
  Value scale;     ///< Absent if the product is one of integers.
  std::vector<const Node*> views;
};

std::optional<ScaledIntegers> as_scaled(Value value) {
  ScaledIntegers found;
  for (; value.node().op->kind == OpKind::view; value = value.node().inputs[0])
    found.views.insert(found.views.begin(), &value.node());
  if (value.dtype() == ElementType::f32) {
    if (!value.is(ops::kMul) || !value.node().inputs[0].is(ops::kCast)) return std::nullopt;
    found.scale = value.node().inputs[1];
    if (found.scale.stage() == ValueStage::run || value.node().inputs[0].shape() != value.shape()) return std::nullopt;
    value = value.node().inputs[0].node().inputs[0];
  }
  found.integers = value;
  return value.dtype() == ElementType::i32 ? std::optional(found) : std::nullopt;
}

struct ActivationCodes {
  Value codes;  ///< u8 or i8, before the views.
  int zero = 0;
};

std::optional<ActivationCodes> as_activations(const ScaledIntegers& x) {
  if (x.scale && product(x.scale.shape()) != 1) return std::nullopt;
  std::int64_t zero = 0;
  Value value = x.integers;
  for (; value.is(ops::kSub); value = value.node().inputs[0]) {
    const Value part = value.node().inputs[1];
    if (part.stage() != ValueStage::constant || product(part.shape()) != 1) return std::nullopt;
    zero += precompute(part).values<std::int32_t>()[0];
  }
  if (!value.is(ops::kCast)) return std::nullopt;
  const Value codes = value.node().inputs[0];
  const std::int64_t lowest = codes.dtype() == ElementType::i8 ? INT8_MIN : 0;
  if (!is_integer(codes.dtype()) || size_of(codes.dtype()) != 1 || zero < lowest || zero > lowest + UINT8_MAX)
    return std::nullopt;
  return ActivationCodes{codes, static_cast<int>(zero)};
}

/// The weights' scale as a number or a vector along the result's channels. No value if it varies along the depth.
Value scale_of_columns(const ScaledIntegers& weights) {
  Value scale = weights.scale;
  if (product(scale.shape()) == 1) return ops::flatten(scale);
  for (const Node* view : weights.views) {
    if (view->op == &ops::kTranspose) {
      scale = ops::transpose(scale, view->get(ops::kOrderAttr));
    } else if (view->op == &ops::kReshape && view->output() == ops::with_rank(view->inputs[0], view->output().rank())) {
      scale = ops::with_rank(scale, view->output().rank());
    } else {
      return {};
    }
  }
  return product(scale.shape()) == scale.dim(-1) ? ops::flatten(scale) : Value();
}

/// Accumulators of i32 wrap, which those of floats do not. A product of two bytes is below 2^15.
bool accumulators_can_wrap(const Node& node) {
  constexpr std::int64_t kMostTerms = 1 << 16;
  const Value weights = node.inputs[1];
  return !provably_at_most(product(weights.shape(), 0, weights.rank() - 1), kMostTerms);
}

}  // namespace

GraphPtr multiply_quantized(const Graph& graph, bool takes_floats) {
  const auto is_candidate = [&](const Node& node) {
    return suits_dot_groups(node, 4) &&
           (node.types[0].dtype == ElementType::i32 || (takes_floats && !accumulators_can_wrap(node)));
  };
  std::set<Value> signed_codes;
  for (const Node* node : live_nodes(graph)) {
    const std::optional<ScaledIntegers> x = is_candidate(*node) ? as_scaled(node->inputs[0]) : std::nullopt;
    const std::optional<ActivationCodes> found = x ? as_activations(*x) : std::nullopt;
    if (found && found->codes.dtype() == ElementType::i8) signed_codes.insert(found->codes);
  }
  return rewrite(graph, [&](const Node& old, const std::vector<Value>& inputs) -> Value {
    // Signed codes become unsigned for all their readers, so that only one form is stored.
    if (old.op == &ops::kCast && old.types[0].dtype == ElementType::i32 && signed_codes.contains(old.inputs[0])) {
      const Value raised = ops::bit_xor(inputs[0], ops::scalar_like(inputs[0], INT8_MIN));
      return ops::cast(ops::bit_cast(raised, ElementType::u8), ElementType::i32) - -INT8_MIN;
    }
    if (!is_candidate(old)) return {};
    const std::optional<ScaledIntegers> x = as_scaled(inputs[0]);
    const std::optional<ScaledIntegers> weights = as_scaled(inputs[1]);
    const std::optional<ActivationCodes> activations = x ? as_activations(*x) : std::nullopt;
    if (!activations || !weights || activations->codes.dtype() != ElementType::u8) return {};
    const Value scale = weights->scale ? scale_of_columns(*weights) : Value();
    if ((weights->scale && !scale) || !ops::is_within(weights->integers, INT8_MIN, INT8_MAX)) return {};

    const Value levels = viewed(ops::bounded(weights->integers, INT8_MIN, INT8_MAX), weights->views);
    Value sums = multiply_codes(old, viewed(activations->codes, x->views), activations->zero,
                                ops::cast(levels, ElementType::i8));
    if (activations->zero != 0) {
      const Value columns = ops::reshape(levels, {product(levels.shape(), 0, levels.rank() - 1), levels.dim(-1)});
      sums = sums - ops::sum(columns, {0}) * activations->zero;
    }
    return scale ? ops::cast(sums, ElementType::f32) * (scale * ops::flatten(x->scale)) : sums;
  });
}

}  // namespace planish::passes
