// Linear quantisation, and products of quantised tensors.
#include <utility>

#include "import/onnx/ops/families.h"
#include "import/onnx/types.h"

namespace planish::importer::onnx {
namespace {

Value centred(Value codes, Value zero, ElementType dtype) {
  return zero ? cast(codes, dtype) - cast(zero, dtype) : cast(codes, dtype);
}

/// Forces a value that is computed while compiling to be rounded to f32, by a round trip through its bits. With more
/// precision, a tie in the quantisation could fall to the other side.
Value rounded(Value x) {
  return x.stage() == graph::ValueStage::run || x.dtype() != ElementType::f32
             ? x
             : bit_cast(bit_cast(x, ElementType::i32), ElementType::f32);
}

Value spread_input(const Call& call, std::size_t position) {
  if (!call.has_input(position)) return {};
  const std::int64_t block = call.count_if_set("block_size").value_or(0);
  return spread(decoded(call.item(position)), call.input(0), call.integer("axis", 1), block);
}

Items quantize_linear(const Call& call) {
  Value scale = spread_input(call, 1);
  if (call.integer("precision", 0) != 0) scale = cast(scale, storage_type(call.integer("precision")));
  scale = as_floats(scale);
  std::int64_t type = call.integer("output_dtype", 0);
  if (type == 0) type = call.has_input(2) ? element_type_of(call.item(2)) : kUint8Type;
  if (call.has_input(2) && type != element_type_of(call.item(2)))
    throw Unsupported("the attribute 'output_dtype' is {}, which is not the type of the zero point", type);
  return {
      quantized(cast(call.input(0), scale.dtype()), scale, spread_input(call, 2), type, call.flag("saturate", true))};
}

Items dequantize_linear(const Call& call) {
  const Value scale = spread_input(call, 1);
  const Value zero = spread_input(call, 2);
  const Value blocks = dequantized_blocks(call);
  const Value y = blocks ? blocks : dequantized(decoded(call.item(0)), scale, zero);
  return {cast(y, call.integer("output_dtype", 0) == 0 ? scale.dtype() : storage_type(call.integer("output_dtype")))};
}

/// Reshapes a vector of scales or zero points so that it has one for each row of a matrix.
Value per_row(Value given) { return given && given.rank() == 1 && given.dim(0) != 1 ? with_axis(given, 1) : given; }

/// Converts the codes between u8 and i8, and shifts their zero point to match. The zero point becomes i32.
void shift_codes(Value& codes, Value& zero, ElementType to) {
  if (zero) zero = cast(zero, ElementType::i32);
  if (codes.dtype() == to) return;
  const Value shift = size_as(codes.graph(), to == ElementType::u8 ? 128 : -128, ElementType::i32);
  codes = cast(cast(codes, ElementType::i32) + shift, to);
  zero = plus_optional(shift, zero);
}

Items matmul_integer(const Call& call) {
  return {integer_matmul(call.input(0), call.optional(2), call.input(1), call.optional(3))};
}

Value integer_conv(const Call& call, Value x, Value x_zero, Value weights, Value weights_zero, Value bias) {
  return convolve(call, centred(x, x_zero ? as_scalar(x_zero) : x_zero, ElementType::i32),
                  centred(weights, weights_zero ? spread(weights_zero, weights, 0) : weights_zero, ElementType::i32),
                  bias);
}

Items conv_integer(const Call& call) {
  return {integer_conv(call, call.input(0), call.optional(2), call.input(1), call.optional(3), {})};
}

Items requantized(const Call& call, Value sums, Value left_scale, Value right_scale) {
  const Value factor =
      cast(left_scale, ElementType::f32) * cast(right_scale, ElementType::f32) / cast(call.input(6), ElementType::f32);
  return {quantized(cast(sums, ElementType::f32) * factor, {}, decoded(call.item(7)), element_type_of(call.item(7)))};
}

Items qlinear_matmul(const Call& call) {
  const Value a = decoded(call.item(0));
  const Value b = decoded(call.item(3));
  const Value a_zero = decoded(call.item(2));
  const Value b_zero = decoded(call.item(5));
  const Value sums =
      is_integer(a.dtype()) && is_integer(b.dtype())
          ? integer_matmul(a, a_zero, b, b_zero)
          : numpy_matmul(centred(a, per_row(a_zero), ElementType::f32), centred(b, b_zero, ElementType::f32));
  return requantized(call, sums, per_row(call.input(1)), call.input(4));
}

Items qlinear_conv(const Call& call) {
  const Value sums = integer_conv(call, call.input(0), call.input(2), call.input(3), call.input(5), call.optional(8));
  return requantized(call, sums, as_scalar(call.input(1)), spread(call.input(4), sums, 1));
}

}  // namespace

Value spread(Value given, Value x, std::int64_t axis, std::int64_t block) {
  if (product(given.shape()) == 1) return as_scalar(given);
  const int along_axis = checked_axis(axis, x.rank());
  if (block <= 0) return along(reshape(given, {x.dim(along_axis)}), along_axis, x.rank());
  Shape shape = x.shape();
  shape[along_axis] = ceil_div(shape[along_axis], block);
  return gather(reshape(given, shape), iota(x.graph(), x.dim(along_axis)) / size_as(x.graph(), block), along_axis);
}

Value integer_matmul(Value a, Value a_zero, Value b, Value b_zero) {
  a_zero = per_row(a_zero);
  if (std::min(a.rank(), b.rank()) < 2 || size_of(a.dtype()) != 1 || size_of(b.dtype()) != 1)
    return numpy_matmul(centred(a, a_zero, ElementType::i32), centred(b, b_zero, ElementType::i32));
  // CPUs multiply unsigned bytes by signed ones. The zero points are corrected for afterwards, in the accumulators.
  shift_codes(a, a_zero, ElementType::u8);
  shift_codes(b, b_zero, ElementType::i8);
  Value sums = matmul(a, b);
  if (a_zero) sums = sums - a_zero * sum(centred(b, b_zero, ElementType::i32), {b.rank() - 2});
  return b_zero ? sums - b_zero * sum(cast(a, ElementType::i32), {a.rank() - 1}) : sums;
}

Value dequantized(Value x, Value scale, Value zero) {
  if (is_integer(x.dtype()))
    x = centred(x, std::exchange(zero, {}), size_of(x.dtype()) < 4 ? ElementType::i32 : ElementType::i64);
  return centred(x, zero, ElementType::f32) * cast(scale, ElementType::f32);
}

Item quantized(Value x, Value scale, Value zero, std::int64_t element_type, bool saturates) {
  x = rounded(cast(scale ? rounded(x) / rounded(scale) : x, ElementType::f32));
  const std::optional<Interval> range = integer_range(element_type);
  if (range) x = rint(x);
  // For float codes, a zero point of 0 is not added, since that would turn -0 into +0.
  if (zero) x = range ? x + cast(zero, ElementType::f32) : select(equal(zero, 0), x, x + cast(zero, ElementType::f32));
  if (range) x = clamp(x, static_cast<double>(range->low), static_cast<double>(range->high));
  return encoded(x, element_type, {saturates});
}

Items quantize_dynamically(Value x) {
  const Value high = relu(as_scalar(reduce(Reduction::max, x, axes_from(0, x))));
  const Value depth = relu(as_scalar(reduce(Reduction::max, -x, axes_from(0, x))));
  const Value scale = select(equal(high + depth, 0), 1, (high + depth) / 255);
  const Item zero = quantized(depth, scale, {}, kUint8Type);
  return {quantized(x, scale, zero.tensor, kUint8Type), scale, zero};
}

Importers quantized_importers() {
  return {
      {"ConvInteger", conv_integer},
      {"DequantizeLinear", dequantize_linear},
      {"DynamicQuantizeLinear", [](const Call& call) { return quantize_dynamically(call.input(0)); }},
      {"MatMulInteger", matmul_integer},
      {"QLinearConv", qlinear_conv},
      {"QLinearMatMul", qlinear_matmul},
      {"QuantizeLinear", quantize_linear},
      {"com.microsoft.DequantizeLinear", dequantize_linear},
      {"com.microsoft.QuantizeLinear", quantize_linear},
  };
}

}  // namespace planish::importer::onnx
