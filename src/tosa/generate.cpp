#include "tosa/generate.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "io/read_limits.h"

namespace planish::tosa {
namespace {

// FULLY_CONNECTED and DIM have since left the standard.
constexpr std::string_view kOperators =
    "ABS ADD ARGMAX ARITHMETIC_RIGHT_SHIFT AVG_POOL2D BITWISE_AND BITWISE_NOT BITWISE_OR BITWISE_XOR CAST CEIL CLAMP "
    "CLZ CONCAT COND_IF CONST CONST_SHAPE CONV2D CONV3D COS DEPTHWISE_CONV2D DIM EQUAL ERF EXP FFT2D FLOOR "
    "FULLY_CONNECTED GATHER GREATER GREATER_EQUAL IDENTITY INTDIV LOG LOGICAL_AND LOGICAL_LEFT_SHIFT LOGICAL_NOT "
    "LOGICAL_OR LOGICAL_RIGHT_SHIFT LOGICAL_XOR MATMUL MAXIMUM MAX_POOL2D MINIMUM MUL NEGATE PAD POW RECIPROCAL "
    "REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PRODUCT REDUCE_SUM RESCALE RESHAPE RESIZE REVERSE RFFT2D RSQRT "
    "SCATTER SELECT SIGMOID SIN SLICE SUB TABLE TANH TILE TRANSPOSE TRANSPOSE_CONV2D WHILE_LOOP";

const TosaType& type_in(const Config& entry) {
  const TosaType& type = entry["data_type"].type();
  if (!entry["unsigned_data"].flag() || type.name.starts_with("UINT")) return type;
  if (type.name != "INT8" && type.name != "INT16")
    entry["unsigned_data"].refuse("false, unless the type is INT8 or INT16");
  return find_type(fmt::format("U{}", type.name));
}

void generate_full_range(const Request& request, std::byte* data) {
  const TosaType& type = request.type;
  if (type.bits != 16 && type.name != "INT8" && type.name != "UINT8")
    request.entry["data_type"].refuse("INT8, INT16, FP16 or BF16 for FULL_RANGE");
  const Config given = request.entry["full_range_info"]["start_val"];
  const std::uint64_t start = given ? given.bits() : 0;
  fill(request, data, [&](std::int64_t t) {
    const auto pattern = static_cast<std::uint16_t>(start + t);
    const unsigned magnitude = pattern & 0x7fffU;
    return type.is_float() && magnitude != 0 && magnitude >> type.fraction_bits == 0 ? 0 : pattern;
  });
}

void generate_fixed_data(const Request& request, std::byte* data) {
  const Config given = request.entry["fixed_data_info"]["data"];
  std::vector<std::int64_t> values;
  for (const Config& item : given ? given.items() : std::vector<Config>()) {
    const auto value = static_cast<std::int32_t>(item.bits());
    values.push_back(request.type.is_float() ? std::int64_t{request.type.encode(static_cast<float>(value))} : value);
  }
  if (request.type.name == "SHAPE" && request.shape.empty() && values.size() <= 1) return;
  if (values.size() != 1 && std::ssize(values) != request.count)
    given.refuse(fmt::format("one value or {}", request.count));
  if (values.size() == 1) {
    fill(request, data, [only = values[0]](std::int64_t) { return only; });
  } else {
    fill(request, data, [&](std::int64_t t) { return values[t]; });
  }
}

}  // namespace

Request::Request(const Config& given) : entry(given), type(type_in(given)) {
  constexpr std::int64_t kMostElements = std::int64_t{1} << 40;
  const Config sizes = entry["shape"];
  if (sizes.json().size() > io::kRank.most) sizes.refuse(fmt::format("at most {} sizes", io::kRank.most));
  // Zeros are left out, so that the strides of an empty tensor cannot overflow either.
  std::int64_t bound = 1;
  for (const Config& size : sizes.items()) {
    shape.push_back(size.integer(0, INT32_MAX));
    if (shape.back() > kMostElements / bound) sizes.refuse("at most 2^40 elements");
    bound *= std::max<std::int64_t>(shape.back(), 1);
    count *= shape.back();
  }
  // Required, though not every generator reads them.
  for (const char* key : {"generator", "op", "input_type"}) entry[key].text();
  entry["input_pos"].integer(0);
}

bool Request::is_for(std::string_view operators) const {
  return std::ranges::count(split(operators, ' '), entry["op"].text()) > 0;
}

void generate(const Request& request, std::byte* data) {
  if (!request.is_for(kOperators)) request.entry["op"].refuse("one of TOSA's operators, such as ADD or CONV2D");
  const std::string name = request.entry["generator"].text();
  if (name == "PSEUDO_RANDOM") {
    generate_pseudo_random(request, data);
  } else if (name == "DOT_PRODUCT") {
    generate_dot_product(request, data);
  } else if (name == "FULL_RANGE" || name == "OP_FULL_RANGE") {
    generate_full_range(request, data);
  } else if (name == "SPECIAL" || name == "OP_SPECIAL" || name == "FP_SPECIAL") {
    generate_special(request, data);
  } else if (name == "FIXED_DATA") {
    generate_fixed_data(request, data);
  } else {
    request.entry["generator"].refuse("PSEUDO_RANDOM, DOT_PRODUCT, FULL_RANGE, SPECIAL or FIXED_DATA");
  }
}

}  // namespace planish::tosa
