#pragma once

#include <cstdint>
#include <string_view>

#include "io/tensors/type_table.h"

// What GGUF's reader and writer share.
namespace planish::io::gguf {

inline constexpr std::string_view kMagic = "GGUF";
inline constexpr std::string_view kAlignmentKey = "general.alignment";
inline constexpr std::string_view kSplitIndexKey = "split.no";
inline constexpr std::string_view kSplitCountKey = "split.count";
inline constexpr std::string_view kSplitTensorsKey = "split.tensors.count";
inline constexpr std::uint64_t kDefaultAlignment = 32;

inline constexpr std::uint32_t kString = 8;
inline constexpr std::uint32_t kArray = 9;
inline constexpr auto kNumberTypes = std::to_array<TypeCode<std::uint32_t>>({
    {0, ElementType::u8},
    {1, ElementType::i8},
    {2, ElementType::u16},
    {3, ElementType::i16},
    {4, ElementType::u32},
    {5, ElementType::i32},
    {6, ElementType::f32},
    {7, ElementType::boolean},
    {10, ElementType::u64},
    {11, ElementType::i64},
    {12, ElementType::f64},
});

}  // namespace planish::io::gguf
