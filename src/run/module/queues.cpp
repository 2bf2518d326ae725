#include "run/module/queues.h"

#include <charconv>
#include <map>
#include <mutex>

#include "base/error.h"
#include "runtime/core/error.h"
#include "target/gpus.h"

namespace planish {
namespace {

struct SharedQueue {
  std::mutex mutex;
  planish_queue queue{};
};

/// Never destroyed, since arrays may be released while the process ends.
SharedQueue& shared_queue(planish_device device) {
  static auto* const kQueues = new std::pair<std::mutex, std::map<std::pair<int, int>, SharedQueue>>();
  const std::scoped_lock lock(kQueues->first);
  return kQueues->second[{device.type, device.id}];
}

DeviceKind kind_of(planish_device device) {
  for (const DeviceKind kind : kGpuKinds) {
    if (driver_of(kind).type == device.type) return kind;
  }
  if (device.type == PLANISH_CPU) throw UserError("the array is in host memory; copy it to the device first");
  throw UserError("the array's DLPack device type is {}; expected that of CUDA, OpenCL or Metal", device.type);
}

void check(planish_status status) {
  if (status != PLANISH_OK) throw UserError("{}", planish_rt_last_error());
}

}  // namespace

planish_device parse_device(std::string_view name) {
  const std::size_t colon = std::min(name.find(':'), name.size());
  planish_device device{};
  const char* end = name.data() + name.size();
  const auto has_number = [&] {
    const auto [rest, error] = std::from_chars(name.data() + colon + 1, end, device.id);
    return rest == end && error == std::errc();
  };
  for (const DeviceKind kind : kGpuKinds) {
    device.type = driver_of(kind).type;
    if (name.substr(0, colon) == name_of(kind) && (colon == name.size() || has_number())) return device;
  }
  throw UserError("'{}' is not a device; expected cuda, opencl or metal, perhaps with a number as in cuda:1", name);
}

std::string name_of(planish_device device) { return fmt::format("{}:{}", name_of(kind_of(device)), device.id); }

void with_queue(planish_device device, const std::function<planish_status(planish_queue&)>& use) {
  const planish_driver& driver = driver_of(kind_of(device));
  SharedQueue& shared = shared_queue(device);
  const std::scoped_lock lock(shared.mutex);
  if (!shared.queue.driver) check(planish_rt_open_queue(&driver, device.id, nullptr, nullptr, &shared.queue));
  driver.enter(&shared.queue);
  planish_status status = use(shared.queue);
  if (status == PLANISH_OK) status = driver.wait(&shared.queue);
  driver.leave(&shared.queue);
  check(status);
}

}  // namespace planish
