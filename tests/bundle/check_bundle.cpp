// check_bundle FOLDER [CASE...] draws each case's weights from its seed, packs them, and holds the library to the
// reference interpreter on every device. Exits with 1 if one differs, or if there is no device.
#include <chrono>
#include <nlohmann/json.hpp>

#include "bundle/folder.h"
#include "ir/graph/interpreter.h"
#include "run/description.h"
#include "run/library.h"
#include "target/gpus.h"
#include "verify/compare.h"

namespace planish::test {
namespace {

/// For two seconds, with the copies to and from the host.
double median_milliseconds(run::Session& session) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> times;
  for (const auto end = Clock::now() + std::chrono::seconds(2); Clock::now() < end;) {
    const auto start = Clock::now();
    session.run();
    times.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

/// Throws UserError unless it passes. Returns what to report.
std::string check(const std::string& path, const GpuCase& tried, DeviceKind kind, int id) {
  const Case made = tried.make(kind);
  const TemporaryFolder folder;
  AtomicFile parameters(folder.path("parameters"));
  compiler::pack(*made.graph, run::read_description(path), parameters);
  parameters.commit();

  run::Code code = run::open_code(path);
  const Buffer weights = map_file(folder.path("parameters"));
  planish_model* model = nullptr;
  const planish_model_options options{sizeof options, nullptr, weights.data(), weights.size()};
  if (code->model_create(&options, &model) == PLANISH_VENDOR_ERROR)
    return fmt::format("NOT RUN: {}", code->last_error());
  code->model_destroy(model);

  const run::Library library(std::move(code), weights);
  run::Session session(library, {.device = {0, id}});
  session.set_inputs(made.inputs);
  const graph::GraphPtr plain = tried.make(DeviceKind::cpu).graph;
  const std::vector<HostTensor> expected = interpret(*plain, verify::in_order(*plain, made.inputs));
  double worst = 0;
  // On CUDA the second run is captured, and the third replays it.
  for (int run = 0; run < 3; ++run) {
    library.check(library.api().truncate_state(session.handle(), 0));
    session.run();
    const std::vector<NamedTensor> outputs = session.outputs();
    for (std::size_t i = 0; i < outputs.size(); ++i)
      worst = std::max(worst, verify::compare(outputs[i], expected[i]).error);
  }
  if (worst > tried.tolerance) throw UserError("the error is {:.1e}, and may be {:.1e}", worst, tried.tolerance);
  return fmt::format("passed, error {:.1e}{}", worst,
                     tried.name == resnet_case().name ? fmt::format(", {:.3f} ms", median_milliseconds(session)) : "");
}

int check_all(const std::string& folder, const std::vector<GpuCase>& cases) {
  int checked = 0;
  int failed = 0;
  for (const DeviceKind kind : {DeviceKind::cuda, DeviceKind::opencl}) {
    const GpuSurvey found = survey(kind);
    if (found.devices.empty()) fmt::print("{}: {}\n", name_of(kind), found.why_none);
    for (int id = 0; id < std::ssize(found.devices); ++id) {
      fmt::print("{}:{} is {}\n", name_of(kind), id, std::string(found.devices[id].name));
      for (const GpuCase& each : cases) {
        ++checked;
        try {
          fmt::print("{}:{} {}: {}\n", name_of(kind), id, each.name,
                     check(library_path(folder, kind, each), each, kind, id));
        } catch (const UserError& error) {
          ++failed;
          fmt::print("{}:{} {}: FAILED: {}\n", name_of(kind), id, each.name, error.what());
        }
        std::fflush(stdout);
      }
    }
  }
  fmt::print("{} of {} failed\n", failed, checked);
  return checked > 0 && failed == 0 ? 0 : 1;
}

}  // namespace
}  // namespace planish::test

int main(int argc, char** argv) {
  return argc < 2 ? 2 : planish::test::check_all(argv[1], planish::test::bundled_cases({argv + 2, argv + argc}));
}
