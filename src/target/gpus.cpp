#include "target/gpus.h"

#include "base/error.h"
#include "runtime/core/error.h"

namespace planish {

const planish_driver& driver_of(DeviceKind kind) {
  PLANISH_CHECK(kind != DeviceKind::cpu);
  if (kind == DeviceKind::cuda) return planish_rt_cuda_driver;
  return kind == DeviceKind::opencl ? planish_rt_opencl_driver : planish_rt_metal_driver;
}

GpuSurvey survey(DeviceKind kind) {
  const planish_driver& driver = driver_of(kind);
  std::int32_t count = 0;
  if (driver.count(&count) != PLANISH_OK) return {{}, planish_rt_last_error()};
  std::vector<planish_device_facts> devices(count);
  for (std::int32_t id = 0; id < count; ++id) {
    if (driver.describe(id, &devices[id]) != PLANISH_OK) return {{}, planish_rt_last_error()};
  }
  return {devices, {}};
}

}  // namespace planish
