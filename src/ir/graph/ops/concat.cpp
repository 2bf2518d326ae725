#include "base/error.h"
#include "ir/graph/ops.h"
#include "ir/graph/reference.h"

namespace planish::ops {

using namespace graph;

namespace {

std::vector<TensorType> infer_concat(const Node& node) {
  const auto joined = node.get(kAxisAttr);
  const Value first = node.inputs[0];
  TensorType type = first.type();
  type.shape.at(joined) = 0;
  for (const Value part : node.inputs) {
    const std::string message = fmt::format("cannot join {} and {}", first.type().str(), part.type().str());
    if (part.dtype() != first.dtype() || part.rank() != first.rank()) throw UserError("{}", message);
    for (int axis = 0; axis < first.rank(); ++axis) {
      if (axis != joined) node.graph->require_equal(first.dim(axis), part.dim(axis), message);
    }
    type.shape[joined] += part.shape()[joined];
  }
  return {type};
}

std::vector<HostTensor> concat_reference(const ReferenceCall& call) {
  const auto axis = call.node.get(kAxisAttr);
  const ElementType first = call.inputs[0].dtype();
  const bool alike = std::ranges::all_of(call.inputs, [&](const HostTensor& part) { return part.dtype() == first; });
  HostTensor result(alike ? first : ElementType::f64, call.shape());
  Strided target = Strided::dense(result.shape());
  for (const HostTensor& part : call.inputs) {
    copy_elements(part.shape(), convert(part, result.dtype()), Strided::dense(part.shape()), result, target);
    target.offset += part.shape()[axis] * target.strides[axis];
  }
  return {result};
}

}  // namespace

const OpDef kConcat{.name = "concat",
                    .kind = OpKind::concat,
                    .treats_axes_alike = true,
                    .infer = infer_concat,
                    .reference = concat_reference};

Value concat(const std::vector<Value>& parts, int axis) {
  PLANISH_CHECK(!parts.empty());
  if (parts.size() == 1) return parts[0];
  return parts[0].graph().add({&kConcat, parts, {{kAxisAttr, axis}}}).output();
}

}  // namespace planish::ops
