#include <array>

#include "base/error.h"
#include "base/text.h"
#include "run/module/types.h"

namespace planish {
namespace {

constexpr auto kNames =
    std::to_array<std::string_view>({"bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
                                     "float16", "bfloat16", "float32", "float64", "complex64"});

}  // namespace

std::string_view name_of(Dtype dtype) { return kNames.at(static_cast<std::size_t>(dtype)); }

Dtype dtype_named(std::string_view name) {
  if (const auto found = std::ranges::find(kNames, name); found != kNames.end())
    return static_cast<Dtype>(found - kNames.begin());
  if (const std::optional<ElementType> dtype = parse_dtype(name); dtype && has_public_type(*dtype))
    return to_public(*dtype);
  throw UserError("the element type '{}' is not supported; expected one of {}", name, join(kNames));
}

int size_of(Dtype dtype) { return size_of(internal(dtype)); }

Dtype promote_types(Dtype a, Dtype b) {
  const auto [lower, higher] = std::minmax(a, b);
  if (lower == float16 && higher == bfloat16) return float32;
  const bool mixes_signs = is_signed_integer(lower) && is_integer(higher) && !is_signed_integer(higher);
  if (!mixes_signs) return higher;
  if (higher == uint64) return float32;
  return std::max(lower, higher == uint8 ? int16 : higher == uint16 ? int32 : int64);
}

}  // namespace planish
