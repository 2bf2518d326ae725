#include <cmath>
#include <numeric>

#include "base/convert.h"
#include "base/error.h"
#include "ir/graph/ops.h"

namespace planish::ops {

using namespace graph;

const OpDef kInput{.name = "input", .kind = OpKind::source, .earliest_stage = ValueStage::run, .infer = declared_type};

const OpDef kParameter{
    .name = "parameter",
    .kind = OpKind::source,
    .earliest_stage = ValueStage::parameter,
    .infer = declared_type,
    .reference = [](const ReferenceCall& call) { return std::vector{call.node.get(kLoadAttr)()}; },
};

const OpDef kConstant{
    .name = "constant",
    .kind = OpKind::source,
    .infer = [](const Node& node) -> std::vector<TensorType> {
      const auto& tensor = node.get(kValueAttr);
      return {{tensor.dtype(), {tensor.shape().begin(), tensor.shape().end()}}};
    },
    .reference = [](const ReferenceCall& call) { return std::vector{call.node.get(kValueAttr)}; },
};

const OpDef kSizes{
    .name = "sizes",
    .kind = OpKind::map,
    .infer = [](const Node& node) -> std::vector<TensorType> {
      return {{ElementType::i64, {std::ssize(node.get(kSizesAttr))}}};
    },
    .reference =
        [](const ReferenceCall& call) {
          return std::vector{HostTensor::of(ElementType::i64, call.shape(), call.extents(kSizesAttr))};
        },
    .element =
        [](const Node& node, Elements& elements, const Shape& index) {
          const auto& values = node.get(kSizesAttr);
          loop::PrimExpr chosen = Dim(0);
          for (std::int64_t i = 0; i < std::ssize(values); ++i) {
            chosen = loop::select(loop::equal(elements.number(index[0]), Dim(i)), values[i], chosen);
          }
          return chosen;
        },
};

const OpDef kIota{
    .name = "iota",
    .kind = OpKind::map,
    .infer = [](const Node& node) -> std::vector<TensorType> { return {{ElementType::i64, node.get(kShapeAttr)}}; },
    .reference =
        [](const ReferenceCall& call) {
          HostTensor result(ElementType::i64, call.shape());
          const std::span<std::int64_t> numbers = result.mutable_values<std::int64_t>();
          std::iota(numbers.begin(), numbers.end(), 0);
          return std::vector{result};
        },
    .element = [](const Node&, Elements& elements, const Shape& index) { return elements.number(index[0]); },
};

Value parameter(Graph& graph, const std::string& name, ElementType dtype, const Extents& shape, Loader load) {
  const Shape sizes(shape.begin(), shape.end());
  return graph
      .add({&kParameter,
            {},
            {{kNameAttr, name}, {kElementTypeAttr, dtype}, {kShapeAttr, sizes}, {kLoadAttr, std::move(load)}}})
      .output();
}

Value constant(Graph& graph, HostTensor tensor) {
  return graph.add({&kConstant, {}, {{kValueAttr, std::move(tensor)}}}).output();
}

Value scalar_like(Value like, double value) {
  const HostTensor exact = HostTensor::of<double>(ElementType::f64, {}, {value});
  const HostTensor typed = convert(exact, like.dtype());
  if (is_half(like.dtype()) && std::isfinite(value) && convert(typed, ElementType::f64).values<double>()[0] != value)
    return retype(constant(like.graph(), convert(exact, ElementType::f32)), like.dtype());
  return constant(like.graph(), typed);
}

Value sizes(Graph& graph, const Shape& values) { return graph.add({&kSizes, {}, {{kSizesAttr, values}}}).output(); }

Value size_as(Graph& graph, const Dim& value, ElementType dtype) {
  return retype(reshape(sizes(graph, {value}), {}), dtype);
}

Value iota(Graph& graph, const Dim& count) { return graph.add({&kIota, {}, {{kShapeAttr, Shape{count}}}}).output(); }

}  // namespace planish::ops
