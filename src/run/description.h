// The JSON that a library carries about itself. It has an ELF section of its own, so it can be read without running
// anything, on any architecture. A graph file is a copy of it.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "base/buffer.h"

namespace planish::run {

inline const std::string kDescriptionSection = ".planish";
inline constexpr int kDescriptionVersion = 1;

/// Of a whole shared library that Planish wrote, or of a graph file; otherwise throws UserError, naming `name`.
nlohmann::ordered_json read_description(const Buffer& file, const std::string& name);
nlohmann::ordered_json read_description(const std::string& path);

/// Where the weights lie in a shared library's file, and how far from the library's base they are loaded.
struct WeightsSection {
  std::span<const std::byte> bytes;
  std::uint64_t address = 0;
};
/// Empty if the library holds none.
WeightsSection find_weights(const Buffer& library, const std::string& name);

}  // namespace planish::run
