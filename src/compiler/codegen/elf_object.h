#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/file.h"
#include "target/target.h"

namespace planish::codegen {

/// A read-only section of an object that needs no relocations.
struct Section {
  enum class Kind : std::uint8_t {
    data,        ///< Its symbols are hidden.
    large_data,  ///< The same, and it may be larger than code can reach across.
    code,        ///< Its symbols are exported.
  };
  std::string name;
  Kind kind;
  std::uint64_t alignment;
  std::uint64_t size;
  std::vector<std::string> symbols;  ///< All at the section's start.
  /// Writes exactly `size` bytes.
  std::function<void(AtomicFile&)> write;
};

/// Streams an ELF object to `path`, so that weights are never in memory all at once, nor pass through LLVM.
void write_elf_object(const std::string& path, Architecture architecture, const std::vector<Section>& sections);

}  // namespace planish::codegen
