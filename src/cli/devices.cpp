#include "base/text.h"
#include "cli/command.h"
#include "cli/report.h"
#include "runtime/os/cpu.h"
#include "target/gpus.h"
#include "target/target.h"

namespace planish::cli {
namespace {

Json list_devices() {
  Json report{{"cpu", {{"target", find_target("native").name}, {"threads", planish_rt_available_cpus()}}},
              {"devices", Json::array()},
              {"unavailable", Json::object()}};
  for (const DeviceKind kind : kGpuKinds) {
    const GpuSurvey found = survey(kind);
    if (found.devices.empty()) report["unavailable"][std::string(name_of(kind))] = found.why_none;
    for (std::size_t id = 0; id < found.devices.size(); ++id) {
      report["devices"].push_back({{"name", fmt::format("{}:{}", name_of(kind), id)},
                                   {"model", std::string(found.devices[id].name)},
                                   {"memory_bytes", found.devices[id].memory_bytes}});
    }
  }
  return report;
}

int print_devices(bool as_json) {
  const Json report = list_devices();
  if (as_json) {
    print_json(report);
    return 0;
  }
  fmt::print("{:<10}{}, {} threads\n", "cpu", report["cpu"]["target"].get<std::string>(),
             report["cpu"]["threads"].get<int>());
  for (const Json& device : report["devices"]) {
    fmt::print("{:<10}{}, {}\n", device["name"].get<std::string>(), printable(device["model"].get<std::string>()),
               human_bytes(device["memory_bytes"]));
  }
  for (const auto& [kind, reason] : report["unavailable"].items())
    fmt::print("{:<10}{}\n", kind, printable(reason.get<std::string>()));
  return 0;
}

}  // namespace

Subcommand devices_command() {
  const auto as_json = std::make_shared<bool>();
  return {"devices",
          "List the CPU and the GPUs that models can run on here",
          "planish devices",
          {{"--json", as_json.get(), "Print JSON"}},
          [as_json] { return print_devices(*as_json); }};
}

}  // namespace planish::cli
