// Memory that counts towards get_active_memory.
#pragma once

#include "base/buffer.h"

namespace planish::lazy {

using Memory = std::shared_ptr<std::byte>;

/// Takes over a writable buffer that has no other owner.
Memory adopt(Buffer buffer);
inline Memory allocate(std::size_t bytes) { return adopt(Buffer::allocate(bytes)); }

}  // namespace planish::lazy
