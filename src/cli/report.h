// What several commands print, on standard output.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>

namespace planish::cli {

/// Reports keep their keys in the order written.
using Json = nlohmann::ordered_json;

void print_json(const Json& report);
/// Prints a line for each of the description's "inputs" and "outputs".
void print_signature(const Json& description);
/// Prints a library's signature, its sizes and what it needs of a machine.
void print_library(const Json& description, std::uint64_t library_bytes);

}  // namespace planish::cli
