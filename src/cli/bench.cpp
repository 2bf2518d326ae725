#include <chrono>

#include "base/text.h"
#include "cli/bench_language.h"
#include "cli/json.h"
#include "compiler/driver/peak.h"
#include "runtime/os/cpu.h"

namespace planish::cli {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

/// At least a few times, and until `seconds` have passed.
void repeat_for(double seconds, const std::function<void()>& body) {
  constexpr int kFewest = 3;
  constexpr int kMost = 100'000;
  const auto start = Clock::now();
  for (int count = 0; count < kFewest || (count < kMost && seconds_since(start) < seconds); ++count) body();
}

double median(std::vector<double> samples) {
  const auto middle = samples.begin() + std::ssize(samples) / 2;
  std::ranges::nth_element(samples, middle);
  return *middle;
}

/// A library records its operation counts only for its typical sizes.
bool runs_at_typical_sizes(const Runner& runner) {
  const Json& description = runner.description();
  for (const Json& input : description.at("inputs")) {
    const Tensor& given =
        std::ranges::find(runner.inputs(), input.at("name").get<std::string>(), &NamedTensor::name)->tensor;
    for (int axis = 0; axis < given.rank(); ++axis) {
      const Json& size = input.at("shape").at(axis);
      if (size.is_string() && description.at("typical_sizes").at(size.get<std::string>()) != given.shape()[axis])
        return false;
    }
  }
  return true;
}

void add_profile(Json& report, Runner& runner, double seconds) {
  Json steps = runner.description().at("steps");
  std::vector<std::vector<double>> samples(steps.size());
  repeat_for(seconds, [&] {
    const std::vector<double> times = runner.session().run_profiled();
    for (std::size_t i = 0; i < times.size(); ++i) samples[i].push_back(times[i]);
  });
  // A GPU's is not measured.
  const double peak =
      runner.description().value("device", "cpu") != "cpu"
          ? 0
          : compiler::measure_peak_flops(
                find_target(runner.description().at("target").get<std::string>()).chosen_here(),
                std::min(report.at("threads").get<int>(), static_cast<int>(planish_rt_available_cpus())));
  const bool counts_apply = runs_at_typical_sizes(runner);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const double time = median(samples[i]);
    const double flops = steps[i].at("flops");
    steps[i]["median_ms"] = time * 1e3;
    if (!counts_apply) steps[i].erase("flops");
    if (counts_apply && flops > 0 && time * peak > 0) steps[i]["share_of_peak"] = flops / time / peak;
  }
  if (peak > 0) report["peak_gflops"] = peak * 1e-9;
  report["kernels"] = steps;
}

void print_profile(const Json& report) {
  const auto text = [](const Json& step, const char* key) { return printable(step.at(key).get<std::string>()); };
  const Json& steps = report.at("kernels");
  std::map<std::string, std::size_t> widths;
  double total = 0;
  for (const Json& step : steps) {
    total += step.at("median_ms").get<double>();
    for (const char* key : {"result", "algorithm", "name"}) widths[key] = std::max(widths[key], text(step, key).size());
  }
  const auto row = [&](const auto& time, const auto& share, const auto& peak, const Json& step) {
    fmt::print("{:>8} {:>6} {:>5}  {:<{}}  {:<{}}  {:<{}}  {}\n", time, share, peak, text(step, "result"),
               widths["result"], text(step, "algorithm"), widths["algorithm"], text(step, "name"), widths["name"],
               text(step, "operators"));
  };
  row("ms", "share", "peak", {{"result", "result"}, {"algorithm", "how"}, {"name", "node"}, {"operators", "fused"}});
  for (const Json& step : steps) {
    const double time = step.at("median_ms");
    row(fmt::format("{:.3f}", time), fmt::format("{:.1f}%", 100 * time / total),
        step.contains("share_of_peak") ? fmt::format("{:.0f}%", 100 * step["share_of_peak"].get<double>()) : "", step);
  }
  if (!report.contains("peak_gflops")) return;
  fmt::print(
      "The peak, measured now, is {:.0f} GFLOP/s. Work is counted as in the direct algorithm, so Winograd can pass "
      "100%.\n",
      report.at("peak_gflops").get<double>());
}

int bench(const BenchArguments& arguments) {
  if (is_for_language(arguments)) return bench_language_model(arguments);
  Runner runner(arguments, Runner::Missing::is_generated);
  repeat_for(arguments.seconds / 5, [&] { runner.session().run(); });
  std::vector<double> times;
  repeat_for(arguments.seconds, [&] {
    const auto start = Clock::now();
    runner.session().run();
    times.push_back(seconds_since(start) * 1e3);
  });
  const std::int64_t threads = arguments.threads > 0 ? arguments.threads : planish_rt_available_cpus();
  Json report{
      {"median_ms", median(times)}, {"min_ms", std::ranges::min(times)}, {"runs", times.size()}, {"threads", threads}};
  if (arguments.profile) add_profile(report, runner, arguments.seconds);
  if (arguments.json) {
    print_json(report);
    return 0;
  }
  if (arguments.profile) print_profile(report);
  const std::string device = runner.description().value("device", "cpu");
  const std::string place = device == "cpu" ? fmt::format("{} thread{}", threads, threads == 1 ? "" : "s")
                                            : fmt::format("{}:{}, with the copies", device, arguments.device);
  fmt::print("latency {:.3f} ms (median of {} runs on {}; fastest {:.3f} ms)\n", median(times), times.size(), place,
             std::ranges::min(times));
  return 0;
}

}  // namespace

Command bench_command() {
  const auto arguments = std::make_shared<BenchArguments>();
  return {
      "bench", "Measure a model's latency, or a language model's tokens a second",
      "planish bench model.onnx --threads 1 --profile",
      arguments->run_options_and({
          {"--profile", &arguments->profile, "Give each kernel's time and share of the machine's peak"},
          arguments->device_option(),
          {"--seconds", &arguments->seconds, "How long to measure (default: 1)", "S"},
          {"--prompt-tokens", &arguments->prompt_tokens, "A language model reads so many at once (default: 256)", "P"},
          {"--new-tokens", &arguments->new_tokens, "It then makes so many, one by one (default: 64)", "N"},
          {"--depth", &arguments->depth, "It holds so many before either (default: 0)", "D"},
      }),
      [arguments] { return bench(*arguments); }};
}

}  // namespace planish::cli
