// What several commands print, on standard output.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>

#include "base/text.h"

namespace planish::cli {

/// Reports keep their keys in the order written.
using Json = nlohmann::ordered_json;

void print_json(const Json& report);
/// Prints a label, and beside it a text in which control characters are escaped.
template <class... Args>
void print_field(std::string_view label, fmt::format_string<Args...> format, Args&&... args) {
  fmt::print("{:<12}{}\n", label, printable(fmt::format(format, std::forward<Args>(args)...)));
}
/// Prints a line for each of the description's "inputs" and "outputs".
void print_signature(const Json& description);
/// Prints a library's signature, its sizes and what it needs of a machine.
void print_library(const Json& description, std::uint64_t library_bytes);

}  // namespace planish::cli
