#include "base/error.h"
#include "ir/graph/ops.h"
#include "ir/graph/reference.h"

namespace planish::ops {

using namespace graph;

namespace {

constexpr AttributeKey<Shape> kBeforeAttr{"before"};
constexpr AttributeKey<Shape> kAfterAttr{"after"};

std::vector<TensorType> infer_pad(const Node& node) {
  const Value x = node.inputs[0];
  const Value fill = node.inputs[1];
  const auto& before = node.get(kBeforeAttr);
  const auto& after = node.get(kAfterAttr);
  PLANISH_CHECK(before.size() == x.shape().size() && after.size() == before.size());
  if (fill.type() != TensorType{x.dtype(), {}}) {
    throw UserError("{} must be padded with one {}, not {}", x.type().str(), name_of(x.dtype()), fill.type().str());
  }
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    shape[axis] += before[axis] + after[axis];
    node.graph->require_at_most(0, shape[axis], fmt::format("the padding crops more than all of {}", x.type().str()));
  }
  return {{x.dtype(), shape}};
}

std::vector<HostTensor> pad_reference(const ReferenceCall& call) {
  const ElementType dtype =
      call.inputs[0].dtype() == call.inputs[1].dtype() ? call.inputs[0].dtype() : ElementType::f64;
  const HostTensor x = convert(call.inputs[0], dtype);
  const Extents shape = call.shape();
  const Extents before = call.extents(kBeforeAttr);
  HostTensor result = gather_elements(shape, convert(call.inputs[1], dtype), {0, Extents(shape.size(), 0)});
  Strided source = Strided::dense(x.shape());
  Strided target = Strided::dense(shape);
  Extents kept(shape.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t cropped = std::max<std::int64_t>(-before[axis], 0);
    const std::int64_t filled = std::max<std::int64_t>(before[axis], 0);
    kept[axis] = std::max<std::int64_t>(std::min(x.shape()[axis] - cropped, shape[axis] - filled), 0);
    if (kept[axis] == 0) return {result};
    source.offset += cropped * source.strides[axis];
    target.offset += filled * target.strides[axis];
  }
  copy_elements(kept, x, source, result, target);
  return {result};
}

loop::PrimExpr pad_element(const Node& node, Elements& elements, const Shape& index) {
  Shape source = index;
  for (std::size_t axis = 0; axis < source.size(); ++axis) source[axis] = index[axis] - node.get(kBeforeAttr)[axis];
  return elements.read_or(node.inputs[0], source, elements.read(node.inputs[1], {}));
}

}  // namespace

const OpDef kPad{.name = "pad",
                 .kind = OpKind::map,
                 .treats_axes_alike = true,
                 .infer = infer_pad,
                 .reference = pad_reference,
                 .element = pad_element};

Value pad(Value x, const Shape& before, const Shape& after, Value fill) {
  if (before == Shape(x.rank(), 0) && after == before) return x;
  return x.graph().add({&kPad, {x, fill}, {{kBeforeAttr, before}, {kAfterAttr, after}}}).output();
}

}  // namespace planish::ops
