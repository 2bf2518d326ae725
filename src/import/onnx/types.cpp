#include "import/onnx/types.h"

#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/convert.h"
#include "base/error.h"
#include "base/minifloat.h"
#include "import/onnx/unsupported.h"
#include "ir/graph/arithmetic.h"
#include "ir/graph/work_limit.h"

namespace planish::importer::onnx {

namespace file = io::onnx;

namespace {

constexpr int kFirstNarrowType = 17;

ElementType file_type(std::int64_t element_type) {
  if (!std::in_range<int>(element_type)) throw Unsupported("there is no element type {}", element_type);
  const std::optional<ElementType> dtype = file::dtype_of(static_cast<int>(element_type));
  if (dtype && *dtype != ElementType::c128) return *dtype;
  throw Unsupported("the element type {} is not supported", file::element_type_name(static_cast<int>(element_type)));
}

/// The width of an integer type, from the number at the end of its name.
int integer_bits(std::int64_t element_type) {
  const std::string name = file::element_type_name(static_cast<int>(element_type));
  return std::stoi(name.substr(name.find("int") + 3));
}

Value word(Value like, std::int64_t value) { return ops::size_as(like.graph(), value, ElementType::i32); }

Value to_power_of_two(Value x, const Rounding& rounding) {
  const Value bits = ops::bit_cast(ops::abs(x), ElementType::i32);
  const std::int64_t carry = rounding.mode == "up" ? 0x7fffff : rounding.mode == "nearest" ? 0x400000 : 0;
  const Value code = ops::shift_right(ops::minimum(bits, 0x7f800000) + word(x, carry), word(x, 23));
  // The type's smallest value, 2^-127, is a subnormal in f32.
  const Value is_too_small = ops::less(bits, 0x400000);
  const Value rounded = ops::select(ops::less(bits, 0x400001), 0, code);
  if (!rounding.saturates) return ops::select(is_too_small, 255, rounded);
  return ops::select(ops::is_nan(x), 255, ops::minimum(rounded, 254));
}

/// Minifloat::encode as graph nodes. The type's layout is found by encoding a few probe values.
Value to_minifloat(Value x, ElementType dtype, bool saturates) {
  const Minifloat type(dtype);
  const int one = type.encode(1);
  const int mantissa_bits = std::countr_zero<unsigned>(type.encode(2) - one);
  const int bias = one >> mantissa_bits;
  const int sign_bit = type.encode(-1) - one;
  int largest = sign_bit - 1;
  while (!std::isfinite(type.decode(largest))) --largest;

  const Value size = ops::minimum(ops::abs(x), 2.0 * type.decode(largest));
  const Value exponent =
      ops::maximum(ops::shift_right(ops::bit_cast(size, ElementType::i32), word(x, 23)) - 127, 1 - bias);
  const Value scale = ops::bit_cast(ops::shift_left(127 + mantissa_bits - exponent, word(x, 23)), ElementType::f32);
  const Value magnitude = ops::shift_left(exponent + (bias - 1), word(x, mantissa_bits)) +
                          ops::cast(ops::rint(size * scale), ElementType::i32);

  const Value is_negative = ops::less(ops::bit_cast(x, ElementType::i32), 0);
  const auto code_of = [&](float value) {
    return ops::select(is_negative, word(x, type.encode(-value)), word(x, type.encode(value)));
  };
  const Value finite =
      ops::select(ops::equal(magnitude, 0), code_of(0), ops::select(is_negative, magnitude + sign_bit, magnitude));
  const Value overflow = code_of(saturates ? type.decode(largest) : INFINITY);
  return ops::select(ops::is_nan(x), code_of(NAN), ops::select(ops::less(largest, magnitude), overflow, finite));
}

}  // namespace

ElementType storage_type(std::int64_t element_type) {
  const ElementType dtype = file_type(element_type);
  return element_type >= kFirstNarrowType && is_float(dtype) ? ElementType::u8 : dtype;
}

int narrow_type(std::int64_t element_type) {
  return element_type >= kFirstNarrowType ? static_cast<int>(element_type) : 0;
}

int element_type_of(const Item& item) {
  if (item.narrow_type) return item.narrow_type;
  int element_type = 1;
  while (file::dtype_of(element_type) != (item.sequence ? item.sequence->dtype() : item.tensor.dtype())) ++element_type;
  return element_type;
}

std::optional<Interval> integer_range(std::int64_t element_type) {
  const ElementType dtype = file_type(element_type);
  if (!is_integer(dtype) || size_of(dtype) > 4) return std::nullopt;
  const std::int64_t count = std::int64_t{1} << integer_bits(element_type);
  return is_signed_integer(dtype) ? Interval{-count / 2, count / 2 - 1} : Interval{0, count - 1};
}

Item import_tensor(graph::Graph& graph, const file::TensorProto& stored, bool may_be_weight) {
  const ElementType dtype = storage_type(stored.element_type);
  if (stored.is_sparse) graph::WorkLimit::check_elements(stored.shape);
  const io::LazyTensor tensor = stored.open();
  // Streaming gives the file's pages back, so that they do not add up over a large model.
  const auto load = [tensor, dtype] {
    HostTensor copy(dtype, tensor.shape());
    std::byte* next = copy.mutable_data();
    tensor.stream([&](io::Bytes piece) { next = std::ranges::copy(piece, next).out; });
    // A file may hold any byte for true.
    return dtype == ElementType::boolean ? convert(convert(copy, ElementType::u8), dtype) : copy;
  };
  // Only tensors of floats or bytes are weights. Wider integers and single numbers are constants: shapes, axes, limits.
  const bool holds_weights = is_float(dtype) || (is_integer(dtype) && size_of(dtype) == 1);
  const bool is_weight = may_be_weight && holds_weights && element_count(tensor.shape()) > 1;
  return {is_weight ? ops::parameter(graph, tensor.name(), dtype, tensor.shape(), load) : ops::constant(graph, load()),
          narrow_type(stored.element_type)};
}

Value decoded(const Item& item) {
  if (!item.tensor) throw UserError("expected a tensor");
  if (!item.narrow_type || !is_float(file_type(item.narrow_type))) return item.tensor;
  std::vector<std::uint8_t> codes(256);
  std::iota(codes.begin(), codes.end(), 0);
  const HostTensor values =
      convert(HostTensor::of(file_type(item.narrow_type), {std::ssize(codes)}, codes), ElementType::f32);
  return ops::gather(ops::constant(item.tensor.graph(), values), ops::cast(item.tensor, ElementType::i64));
}

Item encoded(Value x, std::int64_t element_type, const Rounding& rounding) {
  const ElementType dtype = file_type(element_type);
  if ((dtype == ElementType::c64) != (x.dtype() == ElementType::c64))
    throw UserError("cannot cast {} to {}", name_of(x.dtype()), name_of(dtype));
  if (!narrow_type(element_type)) return ops::cast(x, dtype);
  Value code;
  if (const std::optional<Interval> range = integer_range(element_type)) {
    const Value low = word(x, range->low);
    const Value whole = ops::cast(x, ElementType::i32);
    code = ((whole - low) & word(x, range->high - range->low)) + low;
    // Integers wrap. For a float out of range the result is undefined, and ONNX's reference gives 0.
    if (is_float(x.dtype())) code = ops::select(ops::equal(code, whole), code, 0);
  } else if (dtype == ElementType::f8e8m0) {
    code = to_power_of_two(ops::cast(x, ElementType::f32), rounding);
  } else {
    code = to_minifloat(ops::cast(x, ElementType::f32), dtype, rounding.saturates);
  }
  return {ops::cast(code, storage_type(element_type)), narrow_type(element_type)};
}

}  // namespace planish::importer::onnx
