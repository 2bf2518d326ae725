#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace planish {

/// Where kernels run.
enum class DeviceKind : std::uint8_t { cpu, cuda, opencl, metal };

constexpr std::array kGpuKinds{DeviceKind::cuda, DeviceKind::opencl, DeviceKind::metal};

constexpr std::string_view name_of(DeviceKind kind) {
  return std::array{"cpu", "cuda", "opencl", "metal"}.at(static_cast<int>(kind));
}

}  // namespace planish
