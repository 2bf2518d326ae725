// Memory that counts towards get_active_memory.
#pragma once

#include <cstdint>
#include <optional>

#include "base/buffer.h"

namespace planish::lazy {

using Memory = std::shared_ptr<std::byte>;

/// Takes over a writable buffer that has no other owner.
Memory adopt(Buffer buffer);
/// Uninitialised. A large block may be one that an earlier array has left.
Memory allocate(std::size_t bytes);

/// The same memory for the program itself, which may write to it for as long as it holds the result.
Memory lend(const Memory& memory);
/// A number that stays the same unless the program may have written to the memory. Nothing while it may yet do so.
std::optional<std::uint64_t> version_of(const Memory& memory);

}  // namespace planish::lazy
