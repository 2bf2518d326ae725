// Memory that counts towards get_active_memory.
#pragma once

#include "base/buffer.h"

namespace planish::lazy {

using Memory = std::shared_ptr<std::byte>;

/// Takes over a writable buffer that has no other owner.
Memory adopt(Buffer buffer);
/// Uninitialised. A large block may be one that an earlier array has left.
Memory allocate(std::size_t bytes);

}  // namespace planish::lazy
