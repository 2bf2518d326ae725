#pragma once

#include <atomic>

#include "planish/device.h"

namespace planish {

/// Device memory for a model's results. It comes back when the last array that shares it is gone, so a loop of calls
/// allocates nothing, and meets the same addresses, which lets it replay its graph. Safe in any thread.
class ResultPool {
 public:
  explicit ResultPool(std::size_t num_outputs);

  DeviceArray take(std::size_t output, const std::string& device, const Extents& shape, Dtype dtype) const;

  struct Idle;
  /// The deleter of a result's `owner`.
  struct Lease {
    std::weak_ptr<Idle> pool;
    std::size_t output;
    DeviceArray memory;
    std::shared_ptr<std::atomic_bool> is_reusable = std::make_shared<std::atomic_bool>(true);

    void operator()(const void* /*data*/);
  };

 private:
  std::shared_ptr<Idle> idle_;
};

}  // namespace planish
