#pragma once

#include <cstdint>
#include <string_view>

#include "io/tensors/type_table.h"

// The numbers by which GGUF and its predecessors name element types and mixes of them.
namespace planish::io {

inline constexpr auto kGgufTypes = std::to_array<TypeCode<std::uint32_t>>({
    {0, ElementType::f32},      {1, ElementType::f16},     {2, ElementType::q4_0},     {3, ElementType::q4_1},
    {6, ElementType::q5_0},     {7, ElementType::q5_1},    {8, ElementType::q8_0},     {9, ElementType::q8_1},
    {10, ElementType::q2_k},    {11, ElementType::q3_k},   {12, ElementType::q4_k},    {13, ElementType::q5_k},
    {14, ElementType::q6_k},    {15, ElementType::q8_k},   {16, ElementType::iq2_xxs}, {17, ElementType::iq2_xs},
    {18, ElementType::iq3_xxs}, {19, ElementType::iq1_s},  {20, ElementType::iq4_nl},  {21, ElementType::iq3_s},
    {22, ElementType::iq2_s},   {23, ElementType::iq4_xs}, {24, ElementType::i8},      {25, ElementType::i16},
    {26, ElementType::i32},     {27, ElementType::i64},    {28, ElementType::f64},     {29, ElementType::iq1_m},
    {30, ElementType::bf16},    {34, ElementType::tq1_0},  {35, ElementType::tq2_0},   {39, ElementType::mxfp4},
    {40, ElementType::nvfp4},   {41, ElementType::q1_0},   {42, ElementType::q2_0},
});

/// The number of f8e4m3, which is read but not written, since the `gguf` package's releases do not know it.
inline constexpr std::uint32_t kGgufE4m3 = 43;

inline constexpr std::string_view kFileTypeKey = "general.file_type";

/// The values of `general.file_type`, as llama.cpp numbers them. Empty for an unknown one.
inline std::string_view file_type_name(std::int64_t file_type) {
  // clang-format off
  constexpr auto kNames = std::to_array<std::string_view>({
      "f32", "f16", "q4_0", "q4_1", "q4_1_with_f16", "q4_2", "q4_3", "q8_0", "q5_0", "q5_1",
      "q2_k", "q3_k_s", "q3_k_m", "q3_k_l", "q4_k_s", "q4_k_m", "q5_k_s", "q5_k_m", "q6_k", "iq2_xxs",
      "iq2_xs", "q2_k_s", "iq3_xs", "iq3_xxs", "iq1_s", "iq4_nl", "iq3_s", "iq3_m", "iq2_s", "iq2_m",
      "iq4_xs", "iq1_m", "bf16", "", "", "", "tq1_0", "tq2_0", "mxfp4_moe", "nvfp4",
      "q1_0", "q2_0", "f8_e4m3",
  });
  // clang-format on
  return static_cast<std::uint64_t>(file_type) < kNames.size() ? kNames[file_type] : "";
}

/// The file type nearest to a file of one element type throughout.
inline constexpr auto kUniformFileTypes = std::to_array<TypeCode<std::uint32_t>>({
    {0, ElementType::f32},
    {1, ElementType::f16},
    {2, ElementType::q4_0},
    {3, ElementType::q4_1},
    {7, ElementType::q8_0},
    {8, ElementType::q5_0},
    {9, ElementType::q5_1},
    {10, ElementType::q2_k},
    {11, ElementType::q3_k},
    {14, ElementType::q4_k},
    {16, ElementType::q5_k},
    {18, ElementType::q6_k},
    {32, ElementType::bf16},
});

}  // namespace planish::io
