#pragma once

#include <complex>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "planish/error.h"

#pragma GCC visibility push(default)
namespace planish {

// clang-format off
enum class Dtype : std::uint8_t {
  bool_, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16, bfloat16, float32, float64, complex64
};
// clang-format on
using enum Dtype;

/// "bool", "int8", "float32"...
std::string_view name_of(Dtype dtype);
/// Takes the names that `name_of` gives, and the command line's short ones, such as "i8" and "f32".
Dtype dtype_named(std::string_view name);
int size_of(Dtype dtype);

/// The type of a result whose operands have these types, as in MLX: a float type wins over any integer type.
Dtype promote_types(Dtype a, Dtype b);

template <class T>
concept Element = std::is_arithmetic_v<T> || std::is_same_v<T, std::complex<float>>;

template <Element T>
constexpr Dtype dtype_of() {
  static_assert(sizeof(T) <= 8);
  if constexpr (std::is_same_v<T, bool>) {
    return bool_;
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<Dtype>(static_cast<int>(std::is_signed_v<T> ? int8 : uint8) + __builtin_ctz(sizeof(T)));
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? float32 : float64;
  } else {
    return complex64;
  }
}

}  // namespace planish
#pragma GCC visibility pop
