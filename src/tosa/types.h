// TOSA's element types.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <string_view>

#include "base/dtype.h"

namespace planish::tosa {

struct TosaType {
  std::string_view name;
  int code;           ///< As tosa_datatype_t.
  int bits;           ///< In generated data.
  ElementType dtype;  ///< In verified data.
  std::string_view numpy_type;
  std::int64_t lowest = 0;  ///< Of an integer.
  std::int64_t highest = 0;
  int fraction_bits = 0;  ///< Of a float.
  double least_normal = 0;
  double largest = 0;
  std::uint32_t nan = 0;

  bool is_float() const { return fraction_bits > 0; }
  bool is_fp8() const { return is_float() && bits == 8; }
  bool is_unsigned() const { return !is_float() && lowest == 0; }

  /// The bits of the nearest float of this type. Nothing saturates.
  std::uint32_t encode(float value) const {
    if (std::isnan(value)) return nan;
    return dtype == ElementType::f32 ? std::bit_cast<std::uint32_t>(value) : encode_narrow(value);
  }
  std::uint32_t encode_narrow(float value) const;
  float decode(std::uint32_t pattern) const;
  /// By way of f32.
  double narrow(double value) const { return decode(encode(static_cast<float>(value))); }
};

/// Throws UserError for a name that is none. UINT8 and UINT16 are older spellings.
const TosaType& find_type(std::string_view name);
const TosaType& type_of(ElementType dtype);

}  // namespace planish::tosa
