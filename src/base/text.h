#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace planish {

/// Formats each item, or what `project` makes of it, with `separator` between them.
template <class Range, class Project = std::identity>
std::string join(const Range& items, std::string_view separator = ", ", Project project = {}) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    text += fmt::format("{}{}", first ? "" : separator, std::invoke(project, item));
    first = false;
  }
  return text;
}

std::vector<std::string> split(std::string_view text, char separator);

/// Changes only ASCII letters, whatever the locale.
std::string lower_case(std::string_view text);

/// `text` with an underscore for each character that a C identifier cannot have, and before a leading digit.
std::string c_identifier(std::string_view text);

/// "512 B", "46.8 MB": decimal units.
std::string human_bytes(std::uint64_t bytes);

/// Escapes control characters other than line feeds, so that a name from a file cannot drive the terminal.
std::string printable(std::string_view text);

}  // namespace planish
