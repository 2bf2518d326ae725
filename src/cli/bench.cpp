#include <cmath>

#include "cli/bench_language.h"
#include "cli/inputs.h"
#include "cli/report.h"
#include "planish/profile.h"
#include "runtime/os/cpu.h"

namespace planish::cli {
namespace {

Json node_as_json(const ModelNode& node) { return {{"name", node.name}, {"op_type", node.op_type}}; }

Json step_as_json(const StepProfile& step, const Profile& profile) {
  Json entry = node_as_json(step.node);
  entry["nodes"] = Json::array();
  for (const ModelNode& node : step.nodes) entry["nodes"].push_back(node_as_json(node));
  entry.update({{"operators", step.operators},
                {"algorithm", step.algorithm},
                {"result", step.result},
                {"median_ms", step.seconds * 1e3},
                {"share_of_time", step.share_of_time}});
  if (step.share_of_ceiling) entry.update({{"ceiling", step.ceiling}, {"share_of_ceiling", *step.share_of_ceiling}});
  if (!step.flops || !step.bytes) return entry;
  entry.update({{"flops", std::llround(*step.flops)}, {"bytes", std::llround(*step.bytes)}});
  if (*step.flops > 0 && profile.peaks.contains("f32"))
    entry["share_of_peak"] = *step.flops / step.seconds / profile.peaks.at("f32");
  return entry;
}

void add_profile(Json& report, const Module& model, const Profile& profile) {
  if (profile.peaks.contains("f32")) report["peak_gflops"] = profile.peaks.at("f32") * 1e-9;
  report["peaks_gops"] = Json::object();
  for (const auto& [arithmetic, peak] : profile.peaks) report["peaks_gops"][arithmetic] = peak * 1e-9;
  report["bandwidths"] = Json::array();
  for (const auto& [bytes, rate] : profile.bandwidths)
    report["bandwidths"].push_back({{"within_bytes", bytes}, {"gb_per_s", rate * 1e-9}});
  const Json described = Json::parse(model.graph_json()).at("steps");
  Json& kernels = report["kernels"] = Json::array();
  for (const StepProfile& step : profile.steps) {
    kernels.push_back(step_as_json(step, profile));
    kernels.back()["buffers"] = described.at(kernels.size() - 1).at("buffers");
  }
}

int bench(const BenchArguments& arguments) {
  if (is_for_language(arguments)) return bench_language_model(arguments);
  const Module model = open_model(arguments);
  const std::vector<NDArray> inputs = read_inputs(arguments, model, MissingInput::is_generated).arrays();
  const Profile measured = arguments.profile ? profile(model, inputs, arguments.seconds)
                                             : Profile{model.benchmark(inputs, arguments.seconds)};
  const Timing& timing = measured.timing;
  const std::int64_t threads = arguments.given.threads > 0 ? arguments.given.threads : planish_rt_available_cpus();
  Json report{{"median_ms", timing.median_seconds * 1e3},
              {"min_ms", timing.min_seconds * 1e3},
              {"runs", timing.runs},
              {"threads", threads}};
  if (arguments.profile) add_profile(report, model, measured);
  if (arguments.json) {
    print_json(report);
    return 0;
  }
  if (arguments.profile) fmt::print("{}", measured.table());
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
          {"--profile", &arguments->profile,
           "Give each step's nodes, its share of the time, and its share of its ceiling"},
          arguments->device_option(),
          {"--seconds", &arguments->seconds, "How long to measure (default: 1)", "S"},
          {"--prompt-tokens", &arguments->prompt_tokens, "A language model reads so many at once (default: 256)", "P"},
          {"--new-tokens", &arguments->new_tokens, "It then makes so many, one by one (default: 64)", "N"},
          {"--depth", &arguments->depth, "It holds so many before either (default: 0)", "D"},
      }),
      [arguments] { return bench(*arguments); }};
}

}  // namespace planish::cli
