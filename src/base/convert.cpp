#include "base/convert.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "base/error.h"
#include "base/half.h"
#include "base/minifloat.h"

namespace planish {
namespace {

// Conversions with no loop of their own take two steps, through a scratch array this long.
constexpr std::size_t kStep = 4096;

// A stored bool. The type `bool` would be undefined for any byte but 0 and 1, and a file may hold any.
enum class Truth : std::uint8_t { no, yes };

bool is_narrow_float(ElementType dtype) { return is_float(dtype) && size_of(dtype) < 4; }
bool is_complex(ElementType dtype) { return info(dtype).kind == ElementKind::complex; }
ElementType component_of(ElementType complex) {
  return complex == ElementType::c64 ? ElementType::f32 : ElementType::f64;
}

template <class Visitor>
void with_native_type(ElementType dtype, Visitor visit) {
  switch (dtype) {
    case ElementType::boolean: return visit(Truth{});
    case ElementType::i8: return visit(std::int8_t{});
    case ElementType::i16: return visit(std::int16_t{});
    case ElementType::i32: return visit(std::int32_t{});
    case ElementType::i64: return visit(std::int64_t{});
    case ElementType::u8: return visit(std::uint8_t{});
    case ElementType::u16: return visit(std::uint16_t{});
    case ElementType::u32: return visit(std::uint32_t{});
    case ElementType::u64: return visit(std::uint64_t{});
    case ElementType::f32: return visit(float{});
    case ElementType::f64: return visit(double{});
    default: throw InternalError("{} has no C++ type", name_of(dtype));
  }
}

template <class To, class From>
To cast(From value) {
  if constexpr (std::is_same_v<To, Truth>) {
    return value != From{} ? Truth::yes : Truth::no;
  } else if constexpr (std::is_same_v<From, Truth>) {
    return static_cast<To>(value != Truth::no);
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    return std::isnan(value) ? To{} : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

// Rounds towards zero and sets the last bit if anything was lost. Rounding that result to a narrower float gives
// what rounding the original would have; going through the nearest f32 instead can land on a false tie.
template <class From>
float round_to_odd(From value) {
  const auto nearest = cast<float>(value);
  if constexpr (sizeof(From) < 4) {
    return nearest;
  } else {
    using Exact = std::conditional_t<std::is_integral_v<From> && sizeof(From) == 8, long double, double>;
    const Exact exact = std::abs(static_cast<Exact>(value));
    const Exact rounded = std::abs(static_cast<Exact>(nearest));
    const std::uint32_t truncated = std::bit_cast<std::uint32_t>(nearest) - (rounded > exact ? 1 : 0);
    return std::bit_cast<float>(truncated | (rounded != exact ? 1 : 0));
  }
}

template <class From, class To, class Function>
void map(const void* in, void* out, std::size_t count, Function function) {
  const auto* __restrict source = static_cast<const From*>(in);
  auto* __restrict target = static_cast<To*>(out);
  for (std::size_t i = 0; i < count; ++i) target[i] = function(source[i]);
}

void widen_to_f32(ElementType from, const void* in, void* out, std::size_t count) {
  if (from == ElementType::f16) {
    map<std::uint16_t, float>(in, out, count, [](auto x) { return f16_to_f32(x); });
  } else if (from == ElementType::bf16) {
    map<std::uint16_t, float>(in, out, count, [](auto x) { return bf16_to_f32(x); });
  } else {
    const Minifloat type(from);
    std::array<float, 256> values{};
    for (std::size_t code = 0; code < values.size(); ++code)
      values[code] = type.decode(static_cast<std::uint8_t>(code));
    map<std::uint8_t, float>(in, out, count, [&](auto code) { return values[code]; });
  }
}

void narrow_from_f32(const void* in, ElementType to, void* out, std::size_t count) {
  if (to == ElementType::f16) {
    map<float, std::uint16_t>(in, out, count, [](auto x) { return f32_to_f16(x); });
  } else if (to == ElementType::bf16) {
    map<float, std::uint16_t>(in, out, count, [](auto x) { return f32_to_bf16(x); });
  } else {
    map<float, std::uint8_t>(in, out, count, [type = Minifloat(to)](auto x) { return type.encode(x); });
  }
}

void convert_complex_step(ElementType from, const std::byte* in, ElementType to, std::byte* out, std::size_t count) {
  alignas(64) std::array<std::byte, kStep * sizeof(double)> parts;
  const std::size_t part = size_of(is_complex(to) ? to : from) / 2;
  if (is_complex(to)) {
    convert_elements(from, in, component_of(to), parts.data(), count);
    std::memset(out, 0, 2 * count * part);
    for (std::size_t i = 0; i < count; ++i) std::memcpy(out + 2 * i * part, &parts[i * part], part);
  } else if (to == ElementType::boolean) {
    convert_elements(component_of(from), in, to, parts.data(), 2 * count);
    for (std::size_t i = 0; i < count; ++i) out[i] = parts[2 * i] | parts[2 * i + 1];
  } else {
    for (std::size_t i = 0; i < count; ++i) std::memcpy(&parts[i * part], in + 2 * i * part, part);
    convert_elements(component_of(from), parts.data(), to, out, count);
  }
}

void convert_narrow_step(ElementType from, const std::byte* in, ElementType to, std::byte* out, std::size_t count) {
  alignas(64) std::array<float, kStep> floats;
  if (is_narrow_float(from)) {
    widen_to_f32(from, in, floats.data(), count);
  } else {
    with_native_type(from, [&]<class From>(From) {
      map<From, float>(in, floats.data(), count, [](From x) { return round_to_odd(x); });
    });
  }
  convert_elements(ElementType::f32, reinterpret_cast<const std::byte*>(floats.data()), to, out, count);
}

}  // namespace

void convert_elements(ElementType from, const std::byte* in, ElementType to, std::byte* out, std::size_t count) {
  if (count == 0) return;
  const bool has_complex = is_complex(from) || is_complex(to);
  if (from == to) {
    std::memcpy(out, in, count * size_of(from));
  } else if (is_complex(from) && is_complex(to)) {
    convert_elements(component_of(from), in, component_of(to), out, 2 * count);
  } else if (is_narrow_float(from) && to == ElementType::f32) {
    widen_to_f32(from, in, out, count);
  } else if (from == ElementType::f32 && is_narrow_float(to)) {
    narrow_from_f32(in, to, out, count);
  } else if (has_complex || is_narrow_float(from) || is_narrow_float(to)) {
    const auto step = has_complex ? convert_complex_step : convert_narrow_step;
    for (std::size_t done = 0; done < count; done += kStep) {
      step(from, in + done * size_of(from), to, out + done * size_of(to), std::min(kStep, count - done));
    }
  } else {
    with_native_type(from, [&]<class From>(From) {
      with_native_type(to, [&]<class To>(To) { map<From, To>(in, out, count, [](From x) { return cast<To>(x); }); });
    });
  }
}

HostTensor convert(const HostTensor& tensor, ElementType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  HostTensor result(dtype, tensor.shape());
  convert_elements(tensor.dtype(), tensor.buffer().data(), dtype, result.mutable_data(), tensor.size());
  return result;
}

}  // namespace planish
