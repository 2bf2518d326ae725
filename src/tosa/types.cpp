#include "tosa/types.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>

#include "base/error.h"
#include "base/half.h"
#include "base/minifloat.h"
#include "base/text.h"
#include "planish/tosa.h"

namespace planish::tosa {
namespace {

using enum ElementType;
constexpr std::int64_t kInt48 = std::int64_t{1} << 47;

// clang-format off
constexpr auto kTypes = std::to_array<TosaType>({
    {"BOOL",    tosa_datatype_bool_t,    8,  boolean, "|b1", 0, 1},
    {"INT8",    tosa_datatype_int8_t,    8,  i8,      "|i1", INT8_MIN, INT8_MAX},
    {"INT4",    tosa_datatype_int4_t,    4,  i8,      "|i1", -7, 7},
    {"INT16",   tosa_datatype_int16_t,   16, i16,     "<i2", INT16_MIN, INT16_MAX},
    {"INT32",   tosa_datatype_int32_t,   32, i32,     "<i4", INT32_MIN, INT32_MAX},
    {"INT48",   tosa_datatype_int48_t,   48, i64,     "<i8", -kInt48, kInt48 - 1},
    {"SHAPE",   tosa_datatype_shape_t,   32, i64,     "<i8", INT32_MIN, INT32_MAX},
    {"UINT8",   tosa_datatype_uint8_t,   8,  u8,      "|u1", 0, UINT8_MAX},
    {"UINT16",  tosa_datatype_uint16_t,  16, u16,     "<u2", 0, UINT16_MAX},
    {"FP32",    tosa_datatype_fp32_t,    32, f32,     "<f4", 0, 0, 23, FLT_MIN, FLT_MAX,    0x7fc00000},
    {"FP16",    tosa_datatype_fp16_t,    16, f16,     "<f2", 0, 0, 10, 0x1p-14, 65504,      0x7e01},
    {"BF16",    tosa_datatype_bf16_t,    16, bf16,    "<V2", 0, 0, 7,  FLT_MIN, 0x1.fep127, 0x7fc1},
    {"FP8E4M3", tosa_datatype_fp8e4m3_t, 8,  f8e4m3,  "<V1", 0, 0, 3,  0x1p-6,  448,        0x7f},
    {"FP8E5M2", tosa_datatype_fp8e5m2_t, 8,  f8e5m2,  "|u1", 0, 0, 2,  0x1p-14, 57344,      0x7f},
});
// clang-format on

const Minifloat& minifloat(ElementType dtype) {
  static const Minifloat kFourThree(f8e4m3);
  static const Minifloat kFiveTwo(f8e5m2);
  return dtype == f8e4m3 ? kFourThree : kFiveTwo;
}

}  // namespace

std::uint32_t TosaType::encode_narrow(float value) const {
  if (dtype == f16) return f32_to_f16(value);
  if (dtype == bf16) return f32_to_bf16(value);
  const auto pattern_of = [](double number) { return std::bit_cast<std::uint32_t>(static_cast<float>(number)); };
  const int dropped = FLT_MANT_DIG - 1 - fraction_bits;
  const float size = std::abs(value);
  const std::uint32_t sign = std::signbit(value) ? 0x80 : 0;
  // Floats next to `rounder` are as far apart as the subnormals, so adding it does the rounding.
  const auto rounder = static_cast<float>(least_normal * (1 << dropped));
  if (size < least_normal) return sign | (pattern_of(size + rounder) - pattern_of(rounder));
  const std::uint32_t rebiased = pattern_of(size) - pattern_of(least_normal / 2);
  const std::uint32_t rounded = (rebiased + (1U << (dropped - 1)) - 1 + (rebiased >> dropped & 1U)) >> dropped;
  constexpr std::uint32_t kInfinityBits = 0x7c;
  if (dtype == f8e5m2) return sign | std::min(rounded, kInfinityBits);
  return rounded < nan ? sign | rounded : nan;
}

float TosaType::decode(std::uint32_t pattern) const {
  if (dtype == f32) return std::bit_cast<float>(pattern);
  if (dtype == f16) return f16_to_f32(pattern);
  return dtype == bf16 ? bf16_to_f32(pattern) : minifloat(dtype).decode(pattern);
}

const TosaType& find_type(std::string_view name) {
  const auto* const found = std::ranges::find(kTypes, name, &TosaType::name);
  if (found == kTypes.end())
    throw UserError("unknown type '{}'; expected {}", name, join(kTypes, ", ", &TosaType::name));
  return *found;
}

const TosaType& type_of(ElementType dtype) {
  const auto* const found = std::ranges::find(kTypes, dtype, &TosaType::dtype);
  PLANISH_CHECK(found != kTypes.end());
  return *found;
}

}  // namespace planish::tosa
