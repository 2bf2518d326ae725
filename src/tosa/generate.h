// TOSA's test data. Every operation rounds separately, and no function of the C library decides a bit.
#pragma once

#include <cstring>
#include <span>

#include "base/tensor.h"
#include "tosa/config.h"

namespace planish::tosa {

/// One entry of a config's "tensors".
struct Request {
  explicit Request(const Config& given);

  std::size_t bytes() const { return (count * type.bits + 7) / 8; }
  bool is_for(std::string_view operators) const;

  Config entry;
  const TosaType& type;
  Extents shape;
  std::int64_t count = 1;
};

/// Fills `data`, which must be zeroed and large enough. Throws UserError for an entry that cannot be generated.
void generate(const Request& request, std::byte* data);

// The generators.
void generate_pseudo_random(const Request& request, std::byte* data);
void generate_dot_product(const Request& request, std::byte* data);
void generate_special(const Request& request, std::byte* data);

/// Stores the low bits of `element(t)` for each t in order.
template <class Element>
void fill(const Request& request, std::byte* data, Element element) {
  const auto fill_bytes = [&]<int kBytes>() {
    for (std::int64_t t = 0, count = request.count; t < count; ++t) {
      const auto value = static_cast<std::uint64_t>(element(t));
      std::memcpy(data + t * kBytes, &value, kBytes);
    }
  };
  if (request.type.bits == 32) {
    fill_bytes.template operator()<4>();
  } else if (request.type.bits == 16) {
    fill_bytes.template operator()<2>();
  } else if (request.type.bits == 48) {
    fill_bytes.template operator()<6>();
  } else {
    const bool is_boolean = request.type.dtype == ElementType::boolean;
    const int halves = request.type.bits == 4 ? 1 : 0;
    for (std::int64_t t = 0; t < request.count; ++t) {
      const auto value = static_cast<std::uint64_t>(element(t));
      const std::uint64_t kept = halves ? (value & 15) << t % 2 * 4 : value;
      data[t >> halves] |= static_cast<std::byte>(is_boolean ? std::uint64_t{value != 0} : kept);
    }
  }
}

}  // namespace planish::tosa
