#pragma once

#include <cstddef>
#include <functional>

namespace planish {

/// Calls `work(first, count)` on shares of `total` items, one for each core that this process may use, so long as
/// every share has at least `least` items. Exceptions come back to the caller.
void share_out(std::size_t total, std::size_t least, const std::function<void(std::size_t, std::size_t)>& work);

}  // namespace planish
