// What element-wise primitives are defined with.
#pragma once

#include "base/error.h"
#include "ir/graph/ops.h"
#include "ir/graph/reference.h"

namespace planish::ops::elementwise {

using namespace graph;
using loop::PrimExpr;

enum class Domain : std::uint8_t { floats, integers, numbers, bits, comparison };

inline Shape common_shape(const Node& node) {
  Shape shape = node.inputs[0].shape();
  for (const Value input : node.inputs) {
    PLANISH_CHECK(input.shape().size() == shape.size());
    shape = broadcast_shape(*node.graph, shape, input.shape());
  }
  return shape;
}

inline void require_same_type(const Node& node, Value a, Value b) {
  if (a.dtype() == b.dtype()) return;
  throw UserError("{} needs operands of one type, not {} and {}", node.op->name, a.type().str(), b.type().str());
}

template <Domain kDomain>
std::vector<TensorType> infer(const Node& node) {
  const ElementType dtype = node.inputs[0].dtype();
  require_same_type(node, node.inputs.front(), node.inputs.back());
  const auto require = [&](Domain domain, bool holds, std::string_view wanted) {
    if (kDomain == domain && !holds) throw UserError("{} needs {}, not {}", node.op->name, wanted, name_of(dtype));
  };
  require(Domain::floats, is_float(dtype), "floats");
  require(Domain::integers, is_integer(dtype), "integers");
  require(Domain::numbers, is_float(dtype) || is_integer(dtype), "real numbers");
  require(Domain::bits, is_integer(dtype) || dtype == ElementType::boolean, "integers or bool");
  require(Domain::comparison, dtype != ElementType::c64, "real numbers or bool");
  return {{kDomain == Domain::comparison ? ElementType::boolean : dtype, common_shape(node)}};
}

template <class T>
HostTensor wide_operand(const ReferenceCall& call, std::size_t position) {
  return broadcast_elements(convert(call.inputs[position], kWideType<T>), call.shape());
}

/// `Compute` takes one or two values of any wide type.
template <class Compute>
std::vector<HostTensor> reference(const ReferenceCall& call) {
  return {in_wide_type(call.node.inputs[0].dtype(), [&]<class T>(T) {
    const HostTensor first = wide_operand<T>(call, 0);
    const HostTensor second = call.inputs.size() > 1 ? wide_operand<T>(call, 1) : first;
    HostTensor result(kWideType<T>, first.shape());
    std::ranges::transform(first.values<T>(), second.values<T>(), result.mutable_values<T>().begin(), [](T a, T b) {
      if constexpr (std::is_invocable_v<Compute, T>) {
        return static_cast<T>(Compute()(a));
      } else {
        return static_cast<T>(Compute()(a, b));
      }
    });
    return as_result(result, call.dtype());
  })};
}

inline std::vector<PrimExpr> read_operands(const Node& node, Elements& elements, const Shape& index) {
  std::vector<PrimExpr> operands;
  operands.reserve(node.inputs.size());
  for (const Value input : node.inputs) operands.push_back(elements.read(input, broadcast_index(input.shape(), index)));
  return operands;
}

using Operands = const std::vector<PrimExpr>&;

template <Domain kDomain, auto kCompute, auto kGenerate>
constexpr OpDef define(std::string_view name, decltype(OpDef::on_sizes) on_sizes = nullptr) {
  return {
      .name = name,
      .kind = OpKind::elementwise,
      .treats_axes_alike = true,
      .infer = infer<kDomain>,
      .reference = reference<decltype(kCompute)>,
      .element = [](const Node& node, Elements& elements, const Shape& index) -> PrimExpr {
        // A copy: unoptimised, Clang 19 gives the lambdas of different files one symbol, and linking fails.
        constexpr auto kCopy = kGenerate;
        return kCopy(elements.builder(), read_operands(node, elements, index));
      },
      .on_sizes = on_sizes,
  };
}

inline Value apply(const OpDef& op, std::vector<Value> operands, Attributes attributes = {}) {
  const int rank = std::ranges::max(operands, {}, &Value::rank).rank();
  for (Value& operand : operands) operand = with_rank(operand, rank);
  for (Value& operand : operands) {
    for (const Value other : operands) operand = ready_to_broadcast(operand, other.shape());
  }
  Graph& graph = operands[0].graph();
  return graph.add({&op, std::move(operands), std::move(attributes)}).output();
}

}  // namespace planish::ops::elementwise
