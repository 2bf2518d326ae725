// The program that run.py starts for each case.
//   check_bundle                              lists the devices
//   check_bundle BUNDLE DEVICE CASE check     exits with 1 unless the case passes
//   check_bundle BUNDLE DEVICE CASE time      prints "ready", waits for a line, and ends with its figures as JSON
#include <malloc.h>

#include <iostream>

#include "bundle/runner.h"
#include "target/gpus.h"

namespace planish::test {
namespace {

void list_devices() {
  for (const DeviceKind kind : {DeviceKind::cuda, DeviceKind::opencl}) {
    const GpuSurvey found = survey(kind);
    if (found.devices.empty()) fmt::print("{} has no device: {}\n", name_of(kind), found.why_none);
    for (std::size_t id = 0; id < found.devices.size(); ++id)
      fmt::print("{}:{} is {}\n", name_of(kind), id, std::string(found.devices[id].name));
  }
}

void visit_case(const std::string& bundle, const std::string& device, const std::string& name, bool is_timing) {
  const DeviceKind kind = device.starts_with("cuda") ? DeviceKind::cuda : DeviceKind::opencl;
  const BundledCase tried = bundled_cases({name})[0];
  const Visit visit{tried, fmt::format("{}/{}/{}", bundle, name_of(kind), name), device, kind, tried.of.make(kind)};
  const auto await_turn = [] {
    fmt::print("ready\n");
    std::cin.ignore();
  };
  fmt::print("{}\n", is_timing ? time_case(visit, await_turn).dump() : fmt::format("error {:.1e}", check_case(visit)));
}

}  // namespace
}  // namespace planish::test

int main(int argc, char** argv) try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  // Packing a large model would otherwise spend its time on faults in freshly mapped pages.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  if (argc != 5) {
    planish::test::list_devices();
    return argc == 1 ? 0 : 2;
  }
  planish::test::visit_case(argv[1], argv[2], argv[3], std::string_view(argv[4]) == "time");
} catch (const std::exception& error) {
  fmt::print("{}\n", error.what());
  return 1;
}
