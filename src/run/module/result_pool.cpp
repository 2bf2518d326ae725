#include "run/module/result_pool.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/fork.h"

namespace planish {
namespace {

/// For each output. `y = model(x)` takes turns with two buffers.
constexpr std::size_t kMostIdleResults = 2;

}  // namespace

/// Arrays are freed outside the lock, since that waits for the device.
struct ResultPool::Idle {
  BriefMutex mutex;
  std::vector<std::vector<DeviceArray>> arrays;  ///< For each output, the newest last.

  DeviceArray take(std::size_t output, std::size_t bytes) {
    const std::scoped_lock lock(mutex);
    std::vector<DeviceArray>& own = arrays[output];
    const auto found = std::ranges::find(own.rbegin(), own.rend(), bytes, &DeviceArray::nbytes);
    if (found == own.rend()) return {};
    DeviceArray taken = std::move(*found);
    own.erase(std::next(found).base());
    return taken;
  }

  void give(std::size_t output, DeviceArray array) {
    DeviceArray oldest;
    const std::scoped_lock lock(mutex);
    std::vector<DeviceArray>& own = arrays[output];
    own.push_back(std::move(array));
    if (own.size() <= kMostIdleResults) return;
    oldest = std::move(own.front());
    own.erase(own.begin());
  }

  void clear() {
    std::vector<std::vector<DeviceArray>> freed(arrays.size());
    const std::scoped_lock lock(mutex);
    std::ranges::swap_ranges(arrays, freed);
  }
};

ResultPool::ResultPool(std::size_t num_outputs) : idle_(std::make_shared<Idle>()) { idle_->arrays.resize(num_outputs); }

DeviceArray ResultPool::take(std::size_t output, const std::string& device, const Extents& shape, Dtype dtype) const {
  DeviceArray result{.dtype = dtype, .shape = shape};
  DeviceArray memory = idle_->take(output, result.nbytes());
  try {
    if (!memory.data) memory = DeviceArray::empty(device, shape, dtype);
  } catch (const UserError&) {
    // The idle results may hold the memory that is lacking.
    idle_->clear();
    memory = DeviceArray::empty(device, shape, dtype);
  }
  result.device = memory.device;
  result.data = memory.data;
  if (result.data) result.owner = {result.data, Lease{idle_, output, std::move(memory)}};
  return result;
}

void ResultPool::Lease::operator()(const void* /*data*/) {
  DeviceArray returned = std::move(memory);
  if (const std::shared_ptr<Idle> idle = pool.lock(); idle && *is_reusable) idle->give(output, std::move(returned));
}

void DeviceArray::forbid_reuse() const {
  if (const auto* lease = std::get_deleter<ResultPool::Lease>(owner)) *lease->is_reusable = false;
}

}  // namespace planish
