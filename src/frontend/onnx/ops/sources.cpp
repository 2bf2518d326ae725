// Tensors made from nothing: constants, ranges and random numbers.
#include <bit>
#include <numbers>

#include "frontend/onnx/ops/families.h"
#include "frontend/onnx/scope.h"
#include "frontend/onnx/types.h"

namespace planish::frontend::onnx {
namespace {

Item tensor_attribute(const Call& call, const char* name) {
  const formats::onnx::Attribute* given = call.attribute(name);
  if (!given) return {};
  if (given->tensors.size() != 1) throw UserError("the attribute '{}' has the wrong type", name);
  return import_tensor(call.graph(), given->tensors[0], false);
}

Items import_constant(const Call& call) {
  for (const char* name : {"value", "sparse_value"}) {
    if (const Item tensor = tensor_attribute(call, name)) return {tensor};
  }
  for (const std::string name : {"value_int", "value_ints", "value_float", "value_floats"}) {
    const formats::onnx::Attribute* given = call.attribute(name);
    if (!given) continue;
    const Tensor list = name.starts_with("value_int")
                            ? Tensor::of(DType::i64, {std::ssize(given->integers)}, given->integers)
                            : Tensor::of(DType::f32, {std::ssize(given->reals)}, given->reals);
    const Value value = constant(call.graph(), list);
    return {name.ends_with('s') ? value : as_scalar(value)};
  }
  throw UserError("only numeric constants are supported");
}

Items constant_of_shape(const Call& call) {
  Item fill = tensor_attribute(call, "value");
  const Value element = fill ? as_scalar(fill.tensor) : filled(call.graph(), DType::f32, {}, 0);
  fill.tensor = broadcast(element, call.required_sizes("shape", 0));
  return {fill};
}

Items range(const Call& call) {
  const Value start = as_scalar(call.input(0));
  const Value step = as_scalar(call.input(2));
  const Value span = as_scalar(call.input(1)) - start;
  check(logical_not(equal(step, 0)), "a range's step cannot be 0");
  const Dim count =
      measure(is_float(step.dtype()) ? ceil(span / step)
                                     : (span + step - select(less(step, 0), -1, scalar_like(step, 1))) / step);
  return {cast(iota(call.graph(), count), start.dtype()) * step + start};
}

Item as_requested(const Call& call, Value x, std::int64_t otherwise) {
  return encoded(x, call.integer("dtype", otherwise));
}

Items eye_like(const Call& call) {
  const Value x = call.input(0, 2);
  const Value diagonal = iota(call.graph(), x.dim(1)) - positions_along(call.graph(), x.dim(0), 0, 2);
  return {
      as_requested(call, equal(diagonal, size_as(call.graph(), call.integer("k", 0))), element_type_of(call.item(0)))};
}

/// They differ by seed, or else by node, and by run and by iteration.
Value random_bits(const Call& call, const Shape& shape) {
  Graph& graph = call.graph();
  auto seed = std::bit_cast<std::uint32_t>(static_cast<float>(call.real("seed", 0)));
  if (!call.attribute("seed")) {
    for (const char letter : graph.label) seed = seed * 31 + static_cast<unsigned char>(letter);
  }
  Value key = size_as(graph, seed, DType::u64);
  for (const Dim& count : joined({{Dim::symbol(graph::kRunNumber)}, call.scope().iterations()}))
    key = threefry(key, size_as(graph, count, DType::u64));
  return reshape(threefry(key, cast(iota(graph, product(shape)), DType::u64)), shape);
}

/// In [0, 1), from the 24 bits that start at `first`.
Value fraction_of(Value bits, int first) {
  const Value field = shift_right(bits, scalar_like(bits, first)) & scalar_like(bits, 0xffffff);
  return cast(cast(field, DType::i32), DType::f32) * 0x1p-24;
}

Value uniform(const Call& call, const Shape& shape) {
  const double low = call.real("low", 0);
  return fraction_of(random_bits(call, shape), 0) * (call.real("high", 1) - low) + low;
}

/// By Box and Muller's transform.
Value normal(const Call& call, const Shape& shape) {
  const Value bits = random_bits(call, shape);
  const Value radius = sqrt(log(1 - fraction_of(bits, 0)) * -2);
  return radius * math("cos", {fraction_of(bits, 32) * (2 * std::numbers::pi)}) * call.real("scale", 1) +
         call.real("mean", 0);
}

using Distribution = Value (*)(const Call&, const Shape&);

Importer random_of_shape(Distribution draw) {
  return [draw](const Call& call) {
    return Items{as_requested(call, draw(call, call.required_sizes("shape", 0)), kFloatType)};
  };
}

Importer random_like(Distribution draw) {
  return [draw](const Call& call) {
    return Items{as_requested(call, draw(call, call.input(0).shape()), element_type_of(call.item(0)))};
  };
}

Value bernoulli(const Call& call, const Shape& shape) {
  return less(uniform(call, shape), cast(call.input(0), DType::f32));
}

Items multinomial(const Call& call) {
  const Value logits = cast(call.input(0, 2), DType::f32);
  const Value limits = with_axis(cumulative(Reduction::sum, softmax(logits, {1}), 1), 1);
  const Value draws =
      uniform(call, {logits.dim(0), call.count("sample_size", 1), 1}) * slice(limits, 2, limits.dim(2) - 1, 1);
  return {as_requested(call, without_axis(sum(cast(at_most(limits, draws), DType::i64), {2}), 2), kInt32Type)};
}

Items dropout(const Call& call) {
  if (call.has_input(2)) {
    const Value is_off = logical_not(as_scalar(call.input(2)));
    check(call.has_input(1) ? is_off | equal(decoded(call.item(1)), 0) : is_off,
          "Dropout in training mode is not supported; export the model in eval mode");
  }
  const DType mask = call.opset() < 10 ? call.input(0).dtype() : DType::boolean;
  return {call.item(0), filled(call.graph(), mask, call.input(0).shape(), 1)};
}

}  // namespace

Importers sources_importers() {
  return {
      {"Bernoulli", random_like(bernoulli)},
      {"Constant", import_constant},
      {"ConstantOfShape", constant_of_shape},
      {"Dropout", dropout},
      {"EyeLike", eye_like},
      {"Multinomial", multinomial},
      {"RandomNormal", random_of_shape(normal)},
      {"RandomNormalLike", random_like(normal)},
      {"RandomUniform", random_of_shape(uniform)},
      {"RandomUniformLike", random_like(uniform)},
      {"Range", in_f32(range)},
  };
}

}  // namespace planish::frontend::onnx
