#include "base/error.h"
#include "base/text.h"
#include "ir/graph/ops.h"
#include "ir/graph/reference.h"
#include "ir/loop/convert.h"

namespace planish::ops {

using namespace graph;

namespace {

std::vector<TensorType> infer_conv(const Node& node) {
  const Value x = node.inputs[0];
  const Value weights = node.inputs[1];
  const auto& window = node.get(kWindowAttr);
  const auto groups = node.get(kGroupsAttr);
  Shape shape = window.output_shape(*node.graph, x.shape());
  const std::optional<ElementType> dtype = accumulator_type_of(node);
  if (!dtype) {
    throw UserError("cannot convolve {} with weights of {}", name_of(x.dtype()), name_of(weights.dtype()));
  }
  if (weights.rank() != x.rank() ||
      !std::ranges::equal(window.kernel_shape(), std::span(weights.shape()).first(window.rank()))) {
    throw UserError("the weights do not have the window's size, {}", join(window.kernel, "x"));
  }
  const std::string ungrouped = fmt::format("{} output channels do not form {} groups", weights.dim(-1), groups);
  if (groups < 1 || weights.dim(-1) == 0) throw UserError("{}", ungrouped);
  node.graph->require_equal(weights.dim(-1) % groups, 0, ungrouped);
  const Dim channels = weights.dim(-2) * groups;
  node.graph->require_equal(x.dim(-1), channels,
                            fmt::format("the weights are for {} input channels, not {}", channels, x.dim(-1)));
  shape.back() = weights.dim(-1);
  return {{*dtype, shape}};
}

std::vector<HostTensor> conv_reference(const ReferenceCall& call) {
  const auto groups = call.node.get(kGroupsAttr);
  const std::int64_t channels_in = call.inputs[0].shape().back();
  const std::int64_t channels_out = call.inputs[1].shape().back();
  const std::int64_t depth = channels_in / groups;
  const std::int64_t width = channels_out / groups;
  return {in_wide_type(call.dtype(), [&]<class T>(T) {
    const HostTensor x = convert(call.inputs[0], kWideType<T>);
    const HostTensor weights = convert(call.inputs[1], kWideType<T>);
    HostTensor result = filled_with_identity<T>(Reduction::sum, call.dtype(), call.shape());
    const T* pixels = x.values<T>().data();
    const T* filters = weights.values<T>().data();
    T* accumulators = result.mutable_values<T>().data();
    const auto add_tap = [&](std::int64_t pixel, std::int64_t tap, std::int64_t source) {
      for (std::int64_t group = 0; group < groups; ++group) {
        for (std::int64_t k = 0; k < depth; ++k) {
          const T input = source < 0 ? 0 : pixels[source * channels_in + group * depth + k];
          add_scaled_row(accumulators + pixel * channels_out + group * width, input,
                         filters + (tap * depth + k) * channels_out + group * width, width);
        }
      }
    };
    for_each_tap(call.node.get(kWindowAttr), x.shape(), result.shape(), call.sizes, add_tap);
    return as_result(result, call.dtype());
  })};
}

loop::PrimExpr conv_element(const Node& node, Elements& elements, const Shape& index) {
  const Value x = node.inputs[0];
  const Value weights = node.inputs[1];
  const auto groups = node.get(kGroupsAttr);
  const Dim group = groups == 1 ? 0 : index.back() / (weights.dim(-1) / groups);
  const Shape extents(weights.shape().begin(), weights.shape().end() - 1);
  const ElementType dtype = node.types[0].dtype;
  return elements.reduce(Reduction::sum, dtype, extents, [&](Elements& inner, Shape tap) {
    Shape source = node.get(kWindowAttr).source(index, tap);
    source.back() = group * weights.dim(-2) + tap.back();
    tap.push_back(index.back());
    const loop::PrimExpr input =
        loop::convert(inner.builder(), inner.read_or(x, source, loop::literal({x.dtype()}, 0)), dtype);
    return input * loop::convert(inner.builder(), inner.read(weights, tap), dtype);
  });
}

}  // namespace

const OpDef kConv{.name = "conv",
                  .kind = OpKind::contraction,
                  .infer = infer_conv,
                  .reference = conv_reference,
                  .element = conv_element};

bool is_depthwise(const Node& conv) {
  const auto groups = conv.get(kGroupsAttr);
  return groups > 1 && conv.inputs[1].dim(-2) == 1 && conv.inputs[1].dim(-1) == groups;
}

Value conv(Value x, Value weights, const Window& window, std::int64_t groups) {
  return x.graph().add({&kConv, {x, weights}, {{kWindowAttr, window}, {kGroupsAttr, groups}}}).output();
}

}  // namespace planish::ops
