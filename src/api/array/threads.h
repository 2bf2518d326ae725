#pragma once

#include <cstdint>
#include <functional>

namespace planish::lazy {

/// Calls `work(first, count)` on shares of `total` items, on the threads that kernels use. A share has at least `least`
/// items. An exception comes back to the caller.
void in_shares(std::int64_t total, std::int64_t least, const std::function<void(std::int64_t, std::int64_t)>& work);

}  // namespace planish::lazy
