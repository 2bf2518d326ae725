#include "base/text.h"
#include "cli/bench_language.h"
#include "cli/inputs.h"
#include "cli/report.h"
#include "compiler/driver/peak.h"
#include "runtime/os/cpu.h"

namespace planish::cli {
namespace {

/// A library records its operation counts only for its typical sizes.
bool has_typical_sizes(const Module& model, const Json& description, const std::vector<NDArray>& inputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const TensorInfo& input = model.inputs()[i];
    for (std::size_t axis = 0; axis < input.shape.size(); ++axis) {
      if (input.shape[axis] < 0 && description.at("typical_sizes").at(input.dim_names[axis]) != inputs[i].shape[axis])
        return false;
    }
  }
  return true;
}

void add_profile(Json& report, const Module& model, const std::vector<NDArray>& inputs,
                 const std::vector<double>& step_seconds) {
  const Json description = Json::parse(model.graph_json());
  Json steps = description.at("steps");
  // The peak of a GPU is not measured.
  const double peak =
      model.device() != "cpu"
          ? 0
          : compiler::measure_peak_flops(
                find_target(description.at("target").get<std::string>()).chosen_here(),
                std::min(report.at("threads").get<int>(), static_cast<int>(planish_rt_available_cpus())));
  const bool counts_apply = has_typical_sizes(model, description, inputs);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const double time = step_seconds[i];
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
  const Module model = open_model(arguments);
  const std::vector<NDArray> inputs = read_inputs(arguments, model, MissingInput::is_generated).arrays();
  const Timing timing = model.benchmark(inputs, arguments.seconds, arguments.profile);
  const std::int64_t threads = arguments.given.threads > 0 ? arguments.given.threads : planish_rt_available_cpus();
  Json report{{"median_ms", timing.median_seconds * 1e3},
              {"min_ms", timing.min_seconds * 1e3},
              {"runs", timing.runs},
              {"threads", threads}};
  if (arguments.profile) add_profile(report, model, inputs, timing.step_seconds);
  if (arguments.json) {
    print_json(report);
    return 0;
  }
  if (arguments.profile) print_profile(report);
  const std::string place = model.device() == "cpu" ? fmt::format("{} thread{}", threads, threads == 1 ? "" : "s")
                                                    : model.device() + ", with the copies";
  fmt::print("latency {:.3f} ms (median of {} runs on {}; fastest {:.3f} ms)\n", timing.median_seconds * 1e3,
             timing.runs, place, timing.min_seconds * 1e3);
  return 0;
}

}  // namespace

Subcommand bench_command() {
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
