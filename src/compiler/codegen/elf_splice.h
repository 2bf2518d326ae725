// Puts a large section into an ELF file after the link. lld would hold a copy of all of it in memory.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "io/source.h"

namespace planish::codegen {

/// No section is aligned more strictly.
inline constexpr std::uint64_t kLargestPage = 65536;

/// The size of the placeholder to link for a section of `size` bytes, which is not 0. The two differ by whole pages, so
/// whatever follows in the file stays aligned.
inline std::uint64_t placeholder_size(std::uint64_t size) { return (size - 1) % kLargestPage + 1; }

/// Gives `sink` the file that the linker would have made, had the section `name` of `linked` not been a placeholder.
/// `write_contents` must give the sink the section's `size` bytes. In a shared library, the section must have the
/// highest address.
void splice_section(std::string linked, std::string_view name, std::uint64_t size, const io::Sink& sink,
                    const std::function<void()>& write_contents);

}  // namespace planish::codegen
