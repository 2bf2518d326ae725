#include <cfloat>
#include <chrono>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "cli/model_arguments.h"
#include "compiler/driver/calibration.h"
#include "compiler/driver/export.h"

namespace planish::cli {
namespace {

struct CompileArguments : ModelArguments {
  compiler::ExportPaths paths;
  std::string name;
  bool system_library = false;
};

/// What a narrow precision did to the model.
nlohmann::ordered_json measure_precision(const CompileArguments& arguments, const importer::Model& model,
                                         const compiler::Options& options, const compiler::Artifact& artifact) {
  const std::string mark = fmt::format(" of {}", arguments.precision);
  const auto is_narrow = [&](const kernels::Step& step) { return step.algorithm.find(mark) != std::string::npos; };
  std::vector<compiler::Sample> samples = arguments.samples(model);
  nlohmann::ordered_json report{
      {"narrow_products", std::ranges::count_if(artifact.steps, is_narrow)},
      {"products", std::ranges::count_if(artifact.steps, [](const kernels::Step& step) { return step.flops != 0; })},
      {"samples", samples.size()},
      {"outputs", nlohmann::ordered_json::array()}};
  if (samples.empty()) samples.push_back(compiler::generated_sample(*model.graph));
  try {
    for (const auto& [output, cosine, error] : arguments.measure_error(model, options, samples))
      report["outputs"].push_back({{"name", output}, {"cosine", cosine}, {"largest_error", std::min(error, DBL_MAX)}});
  } catch (const UserError& error) {
    report["unmeasured"] = error.what();
  }
  return report;
}

void print_precision(const nlohmann::ordered_json& report, const kernels::Options& options) {
  fmt::print("{:<12}{} in {} of {} products\n", "precision", compiler::name_of_precision(options.precision),
             report.at("narrow_products").get<int>(), report.at("products").get<int>());
  if (options.precision == DType::bf16 && !options.target.oldest().has_bf16_dot)
    fmt::print("{:<12}{} has no bf16 instructions, so there it saves memory but costs time\n", "",
               options.target.oldest().name);
  if (report.contains("unmeasured")) {
    fmt::print("{:<12}not measured: {}\n", "error", printable(report["unmeasured"].get<std::string>()));
    return;
  }
  const int samples = report.at("samples");
  fmt::print("{:<12}against f32, {}\n", "error",
             samples == 0 ? "on generated inputs; --calibrate DATA measures it on yours"
                          : fmt::format("at the worst of {} sample{}", samples, samples == 1 ? "" : "s"));
  for (const auto& output : report.at("outputs")) {
    fmt::print("{:<12}{}: cosine {:.6f}, and up to {:.2g} of the largest value\n", "",
               printable(output.at("name").get<std::string>()), output.at("cosine").get<double>(),
               output.at("largest_error").get<double>());
  }
}

int compile(const CompileArguments& arguments) {
  const auto start = std::chrono::steady_clock::now();
  const compiler::ExportPaths& paths = arguments.paths;
  as_usage("", [&] { paths.check(); });
  if (!arguments.name.empty()) as_usage("--name: ", [&] { compiler::Options{.name = arguments.name}.check(); });
  compiler::Exporter exporter(paths);
  const importer::Model model = arguments.load();
  const compiler::Options options = arguments.compile_options(model);
  compiler::Options named = options;
  named.name = arguments.name;
  named.system_library = arguments.system_library;
  const compiler::Artifact artifact = exporter.write(*model.graph, named);

  const bool is_narrow = options.code.precision != DType::f32;
  const auto precision = is_narrow ? measure_precision(arguments, model, options, artifact) : nullptr;
  const auto description = nlohmann::ordered_json::parse(artifact.description);
  const std::uint64_t bytes = std::filesystem::file_size(artifact.library);
  const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  if (arguments.json) {
    nlohmann::ordered_json report{{"library", paths.library}, {"header", paths.header()}, {"library_bytes", bytes}};
    for (const char* key :
         {"name", "target", "inputs", "outputs", "weight_bytes", "run_memory_bytes", "cpu_features", "precision"}) {
      report[key] = description.at(key);
    }
    if (is_narrow) report["error"] = precision;
    report["tuned_layers"] = options.code.tuning.size();
    report["compile_seconds"] = seconds;
    print_json(report);
  } else {
    fmt::print("{:<12}{} and {} in {:.1f} s; call {}_api()\n", "wrote", printable(paths.library),
               printable(paths.header()), seconds, description.at("name").get<std::string>());
    print_library(description, bytes);
    if (is_narrow) print_precision(precision, options.code);
    if (!options.code.tuning.empty())
      fmt::print("{:<12}{} kinds of layer, by `planish tune`\n", "tuned", options.code.tuning.size());
  }
  return 0;
}

}  // namespace

Command compile_command() {
  const auto arguments = std::make_shared<CompileArguments>();
  return {"compile", "Compile a model into a native library and its C header", "planish compile model.onnx -o model.so",
          arguments->options_and({
              {"-o,--output", &arguments->paths.library,
               "The library: shared, or .a or .o to link. The header goes beside it", "OUT.so", true},
              {"--name", &arguments->name, "The library exports PREFIX_api (default: the output's name)", "PREFIX"},
              {"--params", &arguments->paths.parameters, "Write the weights here, not into the library", "FILE"},
              {"--graph", &arguments->paths.graph, "Write the graph JSON here", "FILE"},
              {"--system-lib", &arguments->system_library,
               "The runtime finds the model by name once it is linked in or opened"},
          }),
          [arguments] { return compile(*arguments); }};
}

}  // namespace planish::cli
