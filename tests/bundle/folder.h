// A folder of libraries without their weights, and a program that checks them on a machine that has only a GPU.
#pragma once

#include "support/gpu_cases.h"

namespace planish::test {

/// All of them, or those that are named.
inline std::vector<GpuCase> bundled_cases(const std::vector<std::string>& names) {
  std::vector<GpuCase> cases = kernel_cases();
  std::ranges::copy(vendor_cases(), std::back_inserter(cases));
  for (std::uint64_t seed = 0; seed < 20; ++seed) cases.push_back(random_case(seed));
  cases.push_back(resnet_case());
  std::erase_if(cases,
                [&](const GpuCase& each) { return !names.empty() && std::ranges::count(names, each.name) == 0; });
  return cases;
}

inline std::string library_path(const std::string& folder, DeviceKind kind, const GpuCase& of) {
  return fmt::format("{}/{}/{}.so", folder, name_of(kind), of.name);
}

}  // namespace planish::test
