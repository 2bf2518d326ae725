// Codes that are packed into bytes and words.
#include <bit>

#include "import/onnx/ops/families.h"
#include "import/onnx/scope.h"
#include "import/onnx/types.h"
#include "io/quant/quant.h"
#include "ir/graph/interpreter.h"

namespace planish::importer::onnx {
namespace {

Value place_values(Graph& graph, std::int64_t radix, std::int64_t count) {
  Shape powers{1};
  while (std::ssize(powers) < count) powers.push_back(powers.back() * radix);
  return sizes(graph, powers);
}

/// The inverse of digits_of. Zeros complete the last number.
Value from_digits(Value digits, std::int64_t radix, std::int64_t count) {
  const int last = digits.rank() - 1;
  const Dim numbers = ceil_div(digits.dim(last), count);
  const Value groups =
      reshape(window_of(digits, last, 0, numbers * count), joined({axes_of(digits, 0, last), {numbers, count}}));
  return without_axis(sum(cast(groups, ElementType::i64) * place_values(digits.graph(), radix, count), {last + 1}),
                      last + 1);
}

/// A packing scheme: each group of `codes` digits in base `radix` takes `bits` bits.
struct DigitPacking {
  std::int64_t radix;
  std::int64_t codes;
  std::int64_t bits;
};

DigitPacking grouping_of(const Call& call) {
  if (call.has_attribute("bits")) {
    const std::int64_t bits = call.count("bits");
    if (bits > 8) throw UserError("codes have at most 8 bits, not {}", bits);
    return {std::int64_t{1} << bits, 1, bits};
  }
  DigitPacking grouping{call.count("radix"), call.count("group_size")};
  std::int64_t values = 1;
  for (std::int64_t i = 0; i < grouping.codes; ++i) {
    if (grouping.radix < 2 || __builtin_mul_overflow(values, grouping.radix, &values))
      throw UserError("the radix must be at least 2, and a group must fit 63 bits");
  }
  grouping.bits = std::bit_width<std::uint64_t>(values - 1);
  return grouping;
}

int word_bits(ElementType word) {
  if (word != ElementType::u8 && word != ElementType::u32)
    throw UserError("words are u8 or u32, not {}", name_of(word));
  return 8 * size_of(word);
}

Items pack(const Call& call) {
  const int last = call.input(0).rank() - 1;
  const int axis = call.axis(last + 1, -1);
  const DigitPacking grouping = grouping_of(call);
  const ElementType word = storage_type(call.integer("output_type", kUint8Type));
  const Value groups = from_digits(move_axis(call.input(0), axis, last), grouping.radix, grouping.codes);
  return {move_axis(cast(from_digits(digits_of(groups, 2, grouping.bits), 2, word_bits(word)), word), last, axis)};
}

Items unpack(const Call& call) {
  const Value words = call.input(0);
  const int last = words.rank() - 1;
  const int axis = call.axis(last + 1, -1);
  const DigitPacking grouping = grouping_of(call);
  const Dim count = call.size("count", 1);
  const Dim used = ceil_div(count, grouping.codes) * grouping.bits;
  call.graph().require_equal(ceil_div(used, word_bits(words.dtype())), words.dim(axis),
                             "the count does not fit the number of words");
  const Value bits = slice(digits_of(move_axis(words, axis, last), 2, word_bits(words.dtype())), last, 0, used);
  const Value codes = digits_of(from_digits(bits, 2, grouping.bits), grouping.radix, grouping.codes);
  return {move_axis(cast(slice(codes, last, 0, count), ElementType::u8), last, axis)};
}

Items dequantize_packed(const Call& call) {
  constexpr std::string_view kPrefix = "gguf:";
  const std::string format = call.text("format", "");
  const std::optional<ElementType> dtype =
      format.starts_with(kPrefix) ? parse_dtype(format.substr(kPrefix.size())) : std::nullopt;
  if (!dtype || !is_quantized(*dtype)) throw Unsupported("the format '{}' is not supported", format);
  const Shape shape = call.required_sizes("shape", 1);
  for (const Dim& size : shape) fixed(size, "'shape'");
  const ElementTypeInfo& blocks = info(*dtype);
  if (shape.empty() || shape.back() % blocks.block_length != 0)
    throw UserError("the last axis must hold whole blocks of {}", blocks.block_length);
  const Value bytes = reshape(call.input(0), {product(shape) / blocks.block_length * blocks.block_bytes});
  if (bytes.dtype() != ElementType::u8) throw UserError("the blocks must be bytes, not {}", name_of(bytes.dtype()));
  if (bytes.stage() == graph::ValueStage::run)
    throw NeedsInputs("the blocks must be known while compiling; make them a weight", call.scope().inputs_behind(bytes),
                      false);
  const HostTensor values = io::dequantize(HostTensor(*dtype, evaluate(shape, {}), precompute(bytes).buffer()));
  const Value weight = parameter(call.graph(), call.graph().label, ElementType::f32, values.shape(),
                                 [values] { return HostTensor(values); });
  return {encoded(weight, call.integer("output_dtype", kFloatType))};
}

}  // namespace

Value digits_of(Value numbers, std::int64_t radix, std::int64_t count) {
  const int last = numbers.rank() - 1;
  const Value shifted =
      with_axis(cast(numbers, ElementType::i64), last + 1) / place_values(numbers.graph(), radix, count);
  const Value base = size_as(numbers.graph(), radix);
  return reshape(shifted - shifted / base * base, joined({axes_of(numbers, 0, last), {numbers.dim(last) * count}}));
}

Importers packing_importers() { return {{"DequantizePacked", dequantize_packed}, {"Pack", pack}, {"Unpack", unpack}}; }

}  // namespace planish::importer::onnx
