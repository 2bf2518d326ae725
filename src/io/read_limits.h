#pragma once

#include <cstdint>
#include <string_view>

#include "io/error.h"

// A limit on what a file may declare: far above any real file, and low enough that a hostile one is refused before it
// costs much. A few bytes can stand for a far larger struct, so readers check the limits in a first pass that keeps
// nothing. docs/limits.md lists them.
namespace planish::io {

struct Limit {
  std::uint64_t most;
  std::string_view unit;

  void check(std::uint64_t amount, const Place& place) const {
    if (amount > most) throw bad_file(Cause::over_limit, place, "{} {} is over the limit of {}", amount, unit, most);
  }
};

inline constexpr Limit kHeaderBytes{100'000'000, "bytes of header"};
inline constexpr Limit kTensorCount{1'000'000, "tensors"};
inline constexpr Limit kValueCount{10'000'000, "values in the header"};
/// A part of a pickle that is shared counts each time that it is reached.
inline constexpr std::uint64_t kValuesPerPickleByte = 100;
inline constexpr Limit kKeyCount{1'000'000, "keys in a JSON object"};
inline constexpr Limit kNesting{64, "levels of nesting"};
inline constexpr Limit kRank{64, "dimensions"};
inline constexpr Limit kNameBytes{65'000, "bytes in a name"};
/// Byte-level spelling makes a text up to four times as long, and a tokenizer counts bytes in 32 bits.
inline constexpr Limit kTextBytes{500'000'000, "bytes of text"};
inline constexpr Limit kPixelCount{250'000'000, "pixels"};

}  // namespace planish::io
