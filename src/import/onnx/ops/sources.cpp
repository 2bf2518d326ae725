// Tensors made from nothing: constants and ranges.
#include "import/onnx/ops/families.h"
#include "import/onnx/types.h"
#include "ir/graph/known_sizes.h"

namespace planish::importer::onnx {
namespace {

Item tensor_attribute(const Call& call, const char* name) {
  const io::onnx::Attribute* given = call.attribute(name, io::onnx::Attribute::Kind::tensor);
  if (!given) return {};
  if (given->tensors.size() != 1) throw Unsupported("the attribute '{}' has the wrong type", name);
  return import_tensor(call.graph(), given->tensors[0], false);
}

Items import_constant(const Call& call) {
  for (const char* name : {"value", "sparse_value"}) {
    if (const Item tensor = tensor_attribute(call, name)) return {tensor};
  }
  for (const std::string name : {"value_int", "value_ints", "value_float", "value_floats"}) {
    using enum io::onnx::Attribute::Kind;
    const io::onnx::Attribute* given = call.attribute(name, name.starts_with("value_int") ? integers : reals);
    if (!given) continue;
    const HostTensor list = name.starts_with("value_int")
                                ? HostTensor::of(ElementType::i64, {std::ssize(given->integers)}, given->integers)
                                : HostTensor::of(ElementType::f32, {std::ssize(given->reals)}, given->reals);
    const Value value = constant(call.graph(), list);
    return {name.ends_with('s') ? value : as_scalar(value)};
  }
  throw Unsupported("the value must be numbers; value_string and value_strings are not supported");
}

Items constant_of_shape(const Call& call) {
  Item fill = tensor_attribute(call, "value");
  const Value element = fill ? as_scalar(fill.tensor) : filled(call.graph(), ElementType::f32, {}, 0);
  fill.tensor = broadcast(element, call.required_sizes("shape", 0));
  return {fill};
}

/// In f64 whatever the type, as in ONNX Runtime and PyTorch.
Dim length_of_float_range(Value start, Value limit, Value step) {
  const Value count =
      ceil((cast(limit, ElementType::f64) - cast(start, ElementType::f64)) / cast(step, ElementType::f64));
  if (!known_sizes(cast(count, ElementType::i64)) || count.stage() == graph::ValueStage::constant)
    check(less(abs(count), INFINITY), "a range's length must be finite");
  return measure(count);
}

/// The operands are i64.
Dim length_of_integer_range(Value start, Value limit, Value step) {
  const auto is_moderate = [](Value x) {
    const std::optional<Shape> known = known_sizes(x);
    return known && known->front().constant_term() >= -kLargestSize && known->front().constant_term() <= kLargestSize;
  };
  const Value falls = less(step, 0);
  if (is_moderate(start) && is_moderate(limit) && is_moderate(step))
    return measure((limit - start + step - select(falls, -1, scalar_like(step, 1))) / step);
  // The distance between two i64 always fits a u64.
  const Value low = select(falls, limit, start);
  const Value high = select(falls, start, limit);
  const Value steps = (bit_cast(high - low, ElementType::u64) - 1) / bit_cast(abs(step), ElementType::u64);
  return measure(select(less(low, high), cast(minimum(steps, kLargestSize), ElementType::i64) + 1, 0));
}

Items range(const Call& call) {
  const Value start = as_scalar(call.input(0));
  const Value limit = as_scalar(call.input(1));
  const Value step = as_scalar(call.input(2));
  check(logical_not(equal(step, 0)), "a range's step cannot be 0");
  const Dim count = is_float(step.dtype())
                        ? length_of_float_range(start, limit, step)
                        : length_of_integer_range(cast(start, ElementType::i64), cast(limit, ElementType::i64),
                                                  cast(step, ElementType::i64));
  // stash_type concerns only f16 and bf16, which are computed in f32 or wider anyway, so it is only checked.
  call.one_of("stash_type", {kFloatType, 10, 11, 16});
  return {cast(iota(call.graph(), count), start.dtype()) * step + start};
}

Items eye_like(const Call& call) {
  const Value x = call.input(0, 2);
  // The positions are compared in 32 bits, of which a vector holds twice as many.
  constexpr std::int64_t kLongest = 1 << 30;
  call.graph().require_at_most(max(x.dim(0), x.dim(1)), kLongest, "EyeLike takes at most 2^30 rows and columns");
  const Value columns = cast(iota(call.graph(), x.dim(1)), ElementType::i32);
  const Value rows = cast(positions_along(call.graph(), x.dim(0), 0, 2), ElementType::i32);
  return {encoded(equal(columns - rows, static_cast<double>(std::clamp(call.integer("k", 0), -kLongest, kLongest))),
                  call.integer("dtype", element_type_of(call.item(0))))};
}

Items dropout(const Call& call) {
  if (call.has_input(2)) {
    const Value is_off = logical_not(as_scalar(call.input(2)));
    check(call.has_input(1) ? is_off | equal(decoded(call.item(1)), 0) : is_off,
          "Dropout in training mode is not supported; export the model in eval mode");
  }
  const ElementType mask = call.opset() < 10 ? call.input(0).dtype() : ElementType::boolean;
  return {call.item(0), filled(call.graph(), mask, call.input(0).shape(), 1)};
}

}  // namespace

Importers sources_importers() {
  return {
      {"Constant", import_constant}, {"ConstantOfShape", constant_of_shape},
      {"Dropout", dropout},          {"EyeLike", eye_like},
      {"Range", in_f32(range)},
  };
}

}  // namespace planish::importer::onnx
