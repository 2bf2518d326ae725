#include <utility>

#include "base/error.h"
#include "ir/graph/ops.h"
#include "ir/graph/reference.h"

namespace planish::graph {

loop::PrimExpr identity_of(Reduction kind, loop::Type type) {
  if (kind == Reduction::max && is_float(type.element)) {
    return loop::literal(type, -std::numeric_limits<double>::infinity());
  }
  if (kind == Reduction::max && is_signed_integer(type.element)) {
    return loop::integer_literal(type, std::numeric_limits<std::int64_t>::min() >> (64 - 8 * size_of(type.element)));
  }
  return loop::literal(type, kind == Reduction::product ? 1 : 0);
}

loop::PrimExpr combine(Reduction kind, const loop::PrimExpr& a, const loop::PrimExpr& b) {
  if (kind == Reduction::product) return a * b;
  return kind == Reduction::sum ? a + b : loop::maximum(a, b);
}

std::string name_of(Reduction kind) { return std::string(enumerator_names(kind).at(static_cast<int>(kind))); }

}  // namespace planish::graph

namespace planish::ops {

using namespace graph;

namespace {

std::vector<TensorType> infer_reduce(const Node& node) {
  const ElementType dtype = node.inputs[0].dtype();
  if (dtype == ElementType::c64 || (dtype == ElementType::boolean && node.get(kReductionAttr) != Reduction::max))
    throw UserError("cannot take a {} of {}; cast it first", name_of(node.get(kReductionAttr)), name_of(dtype));
  return {{dtype, node.get(kShapeAttr)}};
}

std::vector<HostTensor> reduce_reference(const ReferenceCall& call) {
  const Reduction kind = call.node.get(kReductionAttr);
  return {in_wide_type(call.dtype(), [&]<class T>(T) {
    const HostTensor x = convert(call.inputs[0], kWideType<T>);
    HostTensor result = filled_with_identity<T>(kind, call.dtype(), call.shape());
    const Strided target = Strided::broadcasting(result.shape());
    const T* next = x.values<T>().data();
    const std::span<T> totals = result.mutable_values<T>();
    // The loop takes a row at a time, since finding each element's total would take longer than combining it.
    Extents rows = x.shape();
    const std::int64_t length = rows.empty() ? 1 : std::exchange(rows.back(), 1);
    const std::int64_t stride = rows.empty() ? 0 : target.strides.back();
    for_each_index(rows, [&](const Extents& index) {
      const std::int64_t first = target.at(index);
      for (std::int64_t i = 0; i < length; ++i) {
        T& total = totals[first + i * stride];
        total = combine(kind, total, *next++);
      }
    });
    return as_result(result, call.dtype());
  })};
}

loop::PrimExpr reduce_element(const Node& node, Elements& elements, const Shape& index) {
  const Value x = node.inputs[0];
  std::vector<int> axes;
  Shape extents;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis) == node.types[0].shape[axis]) continue;
    axes.push_back(axis);
    extents.push_back(x.dim(axis));
  }
  return elements.reduce(node.get(kReductionAttr), x.dtype(), extents, [&](Elements& inner, const Shape& position) {
    Shape source = index;
    for (std::size_t i = 0; i < axes.size(); ++i) source[axes[i]] = position[i];
    return inner.read(x, source);
  });
}

}  // namespace

const OpDef kReduce{.name = "reduce",
                    .kind = OpKind::reduction,
                    .treats_axes_alike = true,
                    .infer = infer_reduce,
                    .reference = reduce_reference,
                    .element = reduce_element};

Value reduce(Reduction kind, Value x, const Extents& axes) {
  Shape shape = x.shape();
  for (const std::int64_t axis : axes) shape.at(axis) = 1;
  if (shape == x.shape()) return x;
  return x.graph().add({&kReduce, {x}, {{kReductionAttr, kind}, {kShapeAttr, shape}}}).output();
}

}  // namespace planish::ops
