#include "ir/graph/ops/elementwise.h"

#include "ir/loop/convert.h"

namespace planish::ops {

using namespace elementwise;

namespace {

template <class T>
T negated(T x) {
  return wrapping_multiply(x, static_cast<T>(-1));
}

template <class T>
T quotient(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (b == 0) return 0;
    if (std::is_signed_v<T> && b == static_cast<T>(-1)) return negated(a);
  }
  return a / b;
}

std::optional<Dim> truncating_quotient(const Shape& x) {
  if (!provably_at_most(x[1].is_constant() ? 1 : 0, x[1])) return std::nullopt;
  return max(x[0], 0) / x[1] - max(0 - x[0], 0) / x[1];
}

std::vector<TensorType> with_target_type(const Node& node) { return {{node.get(kToAttr), node.inputs[0].shape()}}; }

Dim is_less(const Dim& a, const Dim& b) { return Condition::less(a, b).as_number(); }

using enum Domain;
using loop::Builder;
using Folded = std::optional<Dim>;

}  // namespace

// clang-format off
// Each row: the reference, the generated code, and the arithmetic on sizes.
const OpDef kAdd = define<numbers,
    [](auto a, auto b) { return wrapping_add(a, b); },
    [](Builder&, Operands x) { return x[0] + x[1]; }>("add",
    [](const Shape& x) { return Folded(x[0] + x[1]); });
const OpDef kSub = define<numbers,
    [](auto a, auto b) { return wrapping_add(a, negated(b)); },
    [](Builder&, Operands x) { return x[0] - x[1]; }>("sub",
    [](const Shape& x) { return Folded(x[0] - x[1]); });
const OpDef kMul = define<numbers,
    [](auto a, auto b) { return wrapping_multiply(a, b); },
    [](Builder&, Operands x) { return x[0] * x[1]; }>("mul",
    [](const Shape& x) { return Folded(x[0] * x[1]); });
const OpDef kDiv = define<numbers,
    [](auto a, auto b) { return quotient(a, b); },
    [](Builder&, Operands x) { return x[0] / x[1]; }>("div",
    truncating_quotient);
const OpDef kNeg = define<numbers,
    [](auto a) { return negated(a); },
    [](Builder&, Operands x) { return -x[0]; }>("neg",
    [](const Shape& x) { return Folded(0 - x[0]); });
const OpDef kAbs = define<numbers,
    [](auto a) { return std::signbit(a) ? negated(a) : a; },
    [](Builder&, Operands x) { return loop::abs(x[0]); }>("abs",
    [](const Shape& x) { return Folded(max(x[0], 0 - x[0])); });
const OpDef kMinimum = define<numbers,
    [](auto a, auto b) { return b < a || std::isnan(b) ? b : a; },
    [](Builder&, Operands x) { return loop::minimum(x[0], x[1]); }>("minimum",
    [](const Shape& x) { return Folded(min(x[0], x[1])); });
const OpDef kMaximum = define<numbers,
    [](auto a, auto b) { return greater_of(a, b); },
    [](Builder&, Operands x) { return loop::maximum(x[0], x[1]); }>("maximum",
    [](const Shape& x) { return Folded(max(x[0], x[1])); });
const OpDef kLess = define<comparison,
    [](auto a, auto b) { return a < b; },
    [](Builder&, Operands x) { return loop::less(x[0], x[1]); }>("less",
    [](const Shape& x) { return Folded(is_less(x[0], x[1])); });
const OpDef kEqual = define<comparison,
    [](auto a, auto b) { return a == b; },
    [](Builder&, Operands x) { return loop::equal(x[0], x[1]); }>("equal",
    [](const Shape& x) { return Folded((1 - is_less(x[0], x[1])) * (1 - is_less(x[1], x[0]))); });
// clang-format on

const OpDef kSelect{
    .name = "select",
    .kind = OpKind::elementwise,
    .treats_axes_alike = true,
    .infer = [](const Node& node) -> std::vector<TensorType> {
      const ElementType condition = node.inputs[0].dtype();
      if (condition != ElementType::boolean) throw UserError("a condition must be bool, not {}", name_of(condition));
      require_same_type(node, node.inputs[1], node.inputs[2]);
      return {{node.inputs[1].dtype(), common_shape(node)}};
    },
    .reference = [](const ReferenceCall& call) -> std::vector<HostTensor> {
      if (call.dtype() == ElementType::c64) throw UserError("cannot choose between complex constants");
      return {in_wide_type(call.dtype(), [&]<class T>(T) {
        const HostTensor condition = wide_operand<std::uint64_t>(call, 0);
        const std::array choices{wide_operand<T>(call, 2), wide_operand<T>(call, 1)};
        HostTensor result(kWideType<T>, condition.shape());
        std::size_t i = 0;
        for (T& element : result.mutable_values<T>()) {
          element = choices[condition.values<std::uint64_t>()[i]].template values<T>()[i];
          ++i;
        }
        return as_result(result, call.dtype());
      })};
    },
    .element =
        [](const Node& node, Elements& elements, const Shape& index) {
          const std::vector<PrimExpr> x = read_operands(node, elements, index);
          return loop::select(x[0], x[1], x[2]);
        },
    .on_sizes = [](const Shape& x) { return Folded(x[0] * x[1] + (1 - x[0]) * x[2]); },
};

const OpDef kCast{
    .name = "cast",
    .kind = OpKind::elementwise,
    .treats_axes_alike = true,
    .infer = with_target_type,
    .reference = [](const ReferenceCall& call) { return std::vector{convert(call.inputs[0], call.dtype())}; },
    .element =
        [](const Node& node, Elements& elements, const Shape& index) {
          return loop::convert(elements.builder(), elements.read(node.inputs[0], index), node.types[0].dtype);
        },
    .on_sizes = [](const Shape& x) { return Folded(x[0]); },
};

// `widen_half_floats` removes this primitive, so it has no tensor expression.
const OpDef kRetype{
    .name = "retype",
    .kind = OpKind::elementwise,
    .treats_axes_alike = true,
    .infer = with_target_type,
    .reference = [](const ReferenceCall& call) { return call.inputs; },
};

Value add(Value a, Value b) { return apply(kAdd, {a, b}); }
Value sub(Value a, Value b) { return apply(kSub, {a, b}); }
Value mul(Value a, Value b) { return apply(kMul, {a, b}); }
Value div(Value a, Value b) { return apply(kDiv, {a, b}); }
Value minimum(Value a, Value b) { return apply(kMinimum, {a, b}); }
Value maximum(Value a, Value b) { return apply(kMaximum, {a, b}); }
Value less(Value a, Value b) { return apply(kLess, {a, b}); }
Value equal(Value a, Value b) { return apply(kEqual, {a, b}); }
Value select(Value condition, Value then, Value otherwise) { return apply(kSelect, {condition, then, otherwise}); }
Value neg(Value x) { return apply(kNeg, {x}); }
Value abs(Value x) { return apply(kAbs, {x}); }
Value cast(Value x, ElementType to) {
  return x.dtype() == to ? x : x.graph().add({&kCast, {x}, {{kToAttr, to}}}).output();
}

Value retype(Value x, ElementType to) {
  if (!is_half(to) || x.dtype() == to) return cast(x, to);
  return x.graph().add({&kRetype, {cast(x, ElementType::f32)}, {{kToAttr, to}}}).output();
}

Value rounded(Value x) {
  if (!is_half(x.dtype()) || x.is(kCast) || x.node().op->kind == OpKind::source) return x;
  return cast(cast(x, ElementType::f32), x.dtype());
}

}  // namespace planish::ops
