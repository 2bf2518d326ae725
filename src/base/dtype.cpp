#include "base/dtype.h"

#include <array>

#include "base/error.h"
#include "base/quantization.h"

namespace planish {
namespace {

using enum ElementKind;

// In the order of ElementType.
// clang-format off
constexpr auto kTypes = std::to_array<ElementTypeInfo>({
    {"bool", boolean, 1},              {"i8", signed_integer, 1},         {"i16", signed_integer, 2},
    {"i32", signed_integer, 4},        {"i64", signed_integer, 8},        {"u8", unsigned_integer, 1},
    {"u16", unsigned_integer, 2},      {"u32", unsigned_integer, 4},      {"u64", unsigned_integer, 8},
    {"f16", floating, 2},              {"bf16", floating, 2},             {"f32", floating, 4},
    {"f64", floating, 8},              {"complex64", complex, 8},         {"complex128", complex, 16},
    {"f8e4m3", floating, 1},           {"f8e5m2", floating, 1},           {"f8e4m3fnuz", floating, 1},
    {"f8e5m2fnuz", floating, 1},       {"f8e8m0", floating, 1},           {"f6e2m3", floating, 1},
    {"f6e3m2", floating, 1},           {"f4e2m1", floating, 1},           {"q1_0", quantized, 18, 128},
    {"q2_0", quantized, 18, 64},       {"q4_0", quantized, 18, 32},       {"q4_1", quantized, 20, 32},
    {"q5_0", quantized, 22, 32},       {"q5_1", quantized, 24, 32},       {"q8_0", quantized, 34, 32},
    {"q8_1", quantized, 36, 32},       {"q2_k", quantized, 84, 256},      {"q3_k", quantized, 110, 256},
    {"q4_k", quantized, 144, 256},     {"q5_k", quantized, 176, 256},     {"q6_k", quantized, 210, 256},
    {"q8_k", quantized, 292, 256},     {"iq1_s", quantized, 50, 256},     {"iq1_m", quantized, 56, 256},
    {"iq2_xxs", quantized, 66, 256},   {"iq2_xs", quantized, 74, 256},    {"iq2_s", quantized, 82, 256},
    {"iq3_xxs", quantized, 98, 256},   {"iq3_s", quantized, 110, 256},    {"iq4_nl", quantized, 18, 32},
    {"iq4_xs", quantized, 136, 256},   {"tq1_0", quantized, 54, 256},     {"tq2_0", quantized, 66, 256},
    {"mxfp4", quantized, 17, 32},      {"nvfp4", quantized, 36, 64},      {"fp8_g32", quantized, 36, 32},
    {"fp8_g128", quantized, 132, 128}, {"mxfp8", quantized, 33, 32},      {"q4_0_v0", quantized, 20, 32},
    {"q4_0_v1", quantized, 20, 32},    {"q4_1_v0", quantized, 24, 32},    {"q4_1_v1", quantized, 24, 32},
    {"q4_2", quantized, 10, 16},       {"q4_3", quantized, 12, 16},       {"q5_0_v0", quantized, 22, 32},
    {"q5_1_v0", quantized, 24, 32},    {"q8_0_v0", quantized, 36, 32},
});
// clang-format on
static_assert(kTypes.size() == static_cast<std::size_t>(ElementType::q8_0_v0) + 1);

}  // namespace

const ElementTypeInfo& info(ElementType dtype) {
  const auto number = static_cast<std::size_t>(dtype);
  return number < kTypes.size() ? kTypes[number] : affine_info(dtype);
}

std::optional<ElementType> parse_dtype(std::string_view name) {
  for (std::size_t i = 0; i < kTypes.size(); ++i) {
    if (kTypes[i].name == name) return static_cast<ElementType>(i);
  }
  return parse_affine_type(name);
}

int size_of(ElementType dtype) {
  PLANISH_CHECK(info(dtype).block_length == 1);
  return info(dtype).block_bytes;
}

}  // namespace planish
