// What the header of a tensor file holds beside its tensors. See docs/tensor-files.md.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "planish/error.h"

#pragma GCC visibility push(default)
namespace planish {

/// A value of a file's metadata. An integer is an int64 whatever its stored width, unless only a uint64 can hold it.
/// A string is the file's bytes, which need not be UTF-8.
struct HeaderValue {
  std::variant<bool, std::int64_t, std::uint64_t, double, std::string, std::vector<HeaderValue>> content;

  // Each throws Error for a value of another kind, except that `real` takes an int64 too.
  bool boolean() const { return as<bool>("a boolean"); }
  std::int64_t integer() const { return as<std::int64_t>("an int64"); }
  double real() const {
    return std::holds_alternative<std::int64_t>(content) ? static_cast<double>(integer()) : as<double>("a number");
  }
  const std::string& text() const { return as<std::string>("a string"); }
  const std::vector<HeaderValue>& items() const { return as<std::vector<HeaderValue>>("a list"); }

 private:
  template <class T>
  const T& as(const char* kind) const {
    if (const T* value = std::get_if<T>(&content)) return *value;
    throw Error(std::string("the metadata value is not ") + kind);
  }
};

using HeaderValues = std::map<std::string, HeaderValue>;

struct VocabularyEntry {
  std::string text;            ///< As the file spells it. An old vocabulary splits characters between tokens.
  std::optional<float> score;  ///< Absent if the file has no scores.
};

}  // namespace planish
#pragma GCC visibility pop
