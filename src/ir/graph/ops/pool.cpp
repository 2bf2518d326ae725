#include "base/error.h"
#include "ir/graph/ops.h"
#include "ir/graph/reference.h"
#include "ir/loop/convert.h"

namespace planish::ops {

using namespace graph;

namespace {

std::vector<TensorType> infer_pool(const Node& node) {
  const Value x = node.inputs[0];
  if (x.dtype() == ElementType::boolean || x.dtype() == ElementType::c64)
    throw UserError("cannot pool {}; cast it first", name_of(x.dtype()));
  const ElementType dtype = node.has(kAccumulatorAttr) ? node.get(kAccumulatorAttr) : x.dtype();
  return {{dtype, node.get(kWindowAttr).output_shape(*node.graph, x.shape())}};
}

std::vector<HostTensor> pool_reference(const ReferenceCall& call) {
  const Reduction kind = call.node.get(kReductionAttr);
  const std::int64_t channels = call.inputs[0].shape().back();
  return {in_wide_type(call.dtype(), [&]<class T>(T) {
    const HostTensor x = convert(call.inputs[0], kWideType<T>);
    HostTensor result = filled_with_identity<T>(kind, call.dtype(), call.shape());
    const std::span<const T> pixels = x.values<T>();
    const std::span<T> totals = result.mutable_values<T>();
    const auto add_tap = [&](std::int64_t pixel, std::int64_t /*tap*/, std::int64_t source) {
      for (std::int64_t channel = 0; source >= 0 && channel < channels; ++channel) {
        T& total = totals[pixel * channels + channel];
        total = combine(kind, total, pixels[source * channels + channel]);
      }
    };
    for_each_tap(call.node.get(kWindowAttr), x.shape(), result.shape(), call.sizes, add_tap);
    return as_result(result, call.dtype());
  })};
}

loop::PrimExpr pool_element(const Node& node, Elements& elements, const Shape& index) {
  const Value x = node.inputs[0];
  const auto& window = node.get(kWindowAttr);
  const Reduction kind = node.get(kReductionAttr);
  const ElementType dtype = node.types[0].dtype;
  return elements.reduce(kind, dtype, window.kernel_shape(), [&](Elements& inner, const Shape& tap) {
    const Shape source = window.source(index, tap);
    if (x.dtype() == dtype) return inner.read_or(x, source, identity_of(kind, {dtype}));
    const loop::PrimExpr outside = loop::convert(inner.builder(), identity_of(kind, {dtype}), x.dtype());
    return loop::convert(inner.builder(), inner.read_or(x, source, outside), dtype);
  });
}

}  // namespace

const OpDef kPool{.name = "pool",
                  .kind = OpKind::contraction,
                  .infer = infer_pool,
                  .reference = pool_reference,
                  .element = pool_element};

Value pool(Reduction kind, Value x, const Window& window) {
  if (window.output_shape(x.graph(), x.shape()) == x.shape() && window.taps() == 1 && !window.is_padded()) return x;
  return x.graph().add({&kPool, {x}, {{kReductionAttr, kind}, {kWindowAttr, window}}}).output();
}

}  // namespace planish::ops
