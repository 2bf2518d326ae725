#include "ir/graph/narrow_weights.h"

#include <cmath>

#include "base/convert.h"
#include "base/error.h"
#include "base/minifloat.h"

namespace planish::graph {
namespace {

void require_in_range(const io::LazyTensor& given, const std::string& what, std::int64_t low, std::int64_t high) {
  given.stream([&](io::Bytes piece) {
    for (const std::byte byte : piece) {
      const int value =
          given.dtype() == ElementType::i8 ? std::to_integer<std::int8_t>(byte) : std::to_integer<int>(byte);
      if (value < low || value > high)
        throw UserError("weight '{}' holds {}, so expected {} to {}, got {}", given.name(), what, low, high, value);
    }
  });
}

io::LazyTensor narrowed_floats(const io::LazyTensor& given, ElementType dtype) {
  if (given.dtype() == dtype) return given;
  if (given.dtype() == ElementType::u8) {
    const int bits = name_of(dtype)[1] - '0';
    require_in_range(given, fmt::format("the bits of {}", name_of(dtype)), 0, (1 << bits) - 1);
    return {given.name(), HostTensor(dtype, given.shape(), given.load().buffer())};
  }
  if (!is_float(given.dtype())) {
    throw UserError("weight '{}': expected floats that {} holds exactly, or its bits as u8, got {}", given.name(),
                    name_of(dtype), describe(given.dtype(), given.shape()));
  }
  const Minifloat type(dtype);
  const HostTensor wide = convert(given.load(), ElementType::f64);
  HostTensor codes(dtype, given.shape());
  std::byte* next = codes.mutable_data();
  for (const double value : wide.values<double>()) {
    const std::uint8_t code = type.encode(static_cast<float>(value));
    if (const double held = type.decode(code); held != value && !(std::isnan(held) && std::isnan(value))) {
      throw UserError("weight '{}' is {}, which does not hold {}; round the values to that type first", given.name(),
                      name_of(dtype), value);
    }
    *next++ = std::byte{code};
  }
  return {given.name(), codes};
}

}  // namespace

io::LazyTensor narrowed(const io::LazyTensor& given, const std::string& type) {
  if (const std::optional<ElementType> dtype = parse_dtype(type); dtype && is_float(*dtype) && size_of(*dtype) == 1)
    return narrowed_floats(given, *dtype);
  static const std::map<std::string, std::pair<int, int>> kRanges{
      {"int2", {-2, 1}}, {"uint2", {0, 3}}, {"int4", {-8, 7}}, {"uint4", {0, 15}}};
  const auto range = kRanges.find(type);
  if (range == kRanges.end())
    throw UserError("weight '{}' has a type that only a newer Planish knows; upgrade this one", given.name());
  // Any other type is refused by the caller, which knows the shape too.
  if (given.dtype() == (range->second.first < 0 ? ElementType::i8 : ElementType::u8))
    require_in_range(given, type, range->second.first, range->second.second);
  return given;
}

io::LazyTensor as_stored(const io::LazyTensor& given, const std::map<std::string, std::string>& narrow_types) {
  auto type = narrow_types.find(given.name());
  if (type == narrow_types.end()) type = narrow_types.find(given.name().substr(0, given.name().rfind('#')));
  if (type == narrow_types.end()) return given;
  io::LazyTensor narrow = narrowed(given, type->second);
  if (!is_float(narrow.dtype()) || !type->second.starts_with('f')) return narrow;
  return {given.name(), HostTensor(ElementType::u8, given.shape(), narrow.load().buffer())};
}

}  // namespace planish::graph
