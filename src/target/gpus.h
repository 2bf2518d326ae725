// The GPUs of this machine, through the runtime's own drivers.
#pragma once

#include <string>
#include <vector>

#include "base/device_kind.h"
#include "runtime/gpu/driver.h"

namespace planish {

const planish_driver& driver_of(DeviceKind kind);

struct GpuSurvey {
  std::vector<planish_device_facts> devices;
  std::string why_none;
};

GpuSurvey survey(DeviceKind kind);

}  // namespace planish
