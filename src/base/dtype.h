#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace planish {

/// Element types; `affine_type` gives more. The numbers are never stored. Up to c64, they are the public Dtype's.
// clang-format off
enum class ElementType : std::uint16_t {  // NOLINT(performance-enum-size): the affine types follow the enumerators.
  boolean, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64, c64, c128,
  // Floats of 8 bits or fewer, each held in a byte of its own.
  f8e4m3, f8e5m2, f8e4m3fnuz, f8e5m2fnuz, f8e8m0, f6e2m3, f6e3m2, f4e2m1,
  // GGUF's blocks.
  q1_0, q2_0, q4_0, q4_1, q5_0, q5_1, q8_0, q8_1, q2_k, q3_k, q4_k, q5_k, q6_k, q8_k,
  iq1_s, iq1_m, iq2_xxs, iq2_xs, iq2_s, iq3_xxs, iq3_s, iq4_nl, iq4_xs, tq1_0, tq2_0, mxfp4, nvfp4,
  // Blocks of a scale and then 32 or 128 codes of f8e4m3, which it multiplies. The scale is an f32, or in mxfp8, which
  // has 32 codes, an f8e8m0. No file holds these blocks: importers join them from separate codes and scales.
  fp8_g32, fp8_g128, mxfp8,
  // Blocks that only files older than GGUF hold. The suffix is the quantisation version that introduced the layout.
  q4_0_v0, q4_0_v1, q4_1_v0, q4_1_v1, q4_2, q4_3, q5_0_v0, q5_1_v0, q8_0_v0,
};
// clang-format on

enum class ElementKind : std::uint8_t { boolean, signed_integer, unsigned_integer, floating, complex, quantized };

struct ElementTypeInfo {
  std::string_view name;
  ElementKind kind;
  int block_bytes;       ///< Bytes that one block takes.
  int block_length = 1;  ///< Elements in a block, along the innermost axis. Above 1 only for quantised types.
};

const ElementTypeInfo& info(ElementType dtype);
std::optional<ElementType> parse_dtype(std::string_view name);

inline std::string_view name_of(ElementType dtype) { return info(dtype).name; }
inline bool is_float(ElementType dtype) { return info(dtype).kind == ElementKind::floating; }
inline bool is_half(ElementType dtype) { return dtype == ElementType::f16 || dtype == ElementType::bf16; }
inline bool is_quantized(ElementType dtype) { return info(dtype).kind == ElementKind::quantized; }
inline bool is_signed_integer(ElementType dtype) { return info(dtype).kind == ElementKind::signed_integer; }
inline bool is_integer(ElementType dtype) {
  return is_signed_integer(dtype) || info(dtype).kind == ElementKind::unsigned_integer;
}

/// Bytes an element, for types that are not stored in blocks.
int size_of(ElementType dtype);

}  // namespace planish
