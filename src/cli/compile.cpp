#include <cfloat>

#include "base/text.h"
#include "cli/model_arguments.h"
#include "cli/report.h"
#include "run/timing.h"
#include "target/target.h"

namespace planish::cli {
namespace {

struct CompileArguments : ModelArguments {
  std::string library;
  std::string graph;
  std::string parameters;
  bool system_lib = false;
};

Json precision_as_json(const PrecisionReport& precision) {
  Json report{{"narrow_products", precision.low_precision_products},
              {"products", precision.products},
              {"samples", precision.samples},
              {"outputs", Json::array()}};
  for (const auto& [name, cosine, error] : precision.outputs)
    report["outputs"].push_back({{"name", name}, {"cosine", cosine}, {"largest_error", std::min(error, DBL_MAX)}});
  if (!precision.unmeasured.empty()) report["unmeasured"] = precision.unmeasured;
  return report;
}

void print_precision(const PrecisionReport& report, const Json& description) {
  const std::string precision = description.at("precision");
  print_field("precision", "{} in {} of {} products", precision, report.low_precision_products, report.products);
  const Target target = find_target(description.at("target").get<std::string>(), precision == "bf16");
  if (precision == "bf16" && !target.oldest().has_dot_product(ElementType::bf16))
    print_field("", "{} has no bf16 instructions, so there it saves memory but costs time", target.oldest().name);
  if (!report.unmeasured.empty()) {
    print_field("error", "not measured: {}", report.unmeasured);
    return;
  }
  print_field("error", "against f32, {}",
              report.samples == 0
                  ? "on generated inputs; --calibrate DATA measures it on yours"
                  : fmt::format("at the worst of {} sample{}", report.samples, report.samples == 1 ? "" : "s"));
  for (const auto& [name, cosine, error] : report.outputs)
    print_field("", "{}: cosine {:.6f}, and up to {:.2g} of the largest value", name, cosine, error);
}

int compile(const CompileArguments& arguments) {
  const run::Stopwatch watch;
  const LibraryReport library =
      compile_library(arguments.model, arguments.library, arguments.compile_options(),
                      {.graph = arguments.graph, .params = arguments.parameters, .system_lib = arguments.system_lib});
  const double seconds = watch.seconds();
  const Json description = Json::parse(library.graph_json);
  if (arguments.json) {
    Json report{{"library", arguments.library}, {"header", library.header.string()}, {"library_bytes", library.bytes}};
    for (const char* key :
         {"name", "target", "inputs", "outputs", "weight_bytes", "run_memory_bytes", "cpu_features", "precision"}) {
      report[key] = description.at(key);
    }
    if (library.precision) report["error"] = precision_as_json(*library.precision);
    report["tuned_layers"] = library.tuned_layers;
    report["compile_seconds"] = seconds;
    print_json(report);
    return 0;
  }
  print_field("wrote", "{} and {} in {:.1f} s; call {}_api()", arguments.library, library.header.string(), seconds,
              description.at("name").get<std::string>());
  print_library(description, library.bytes);
  if (library.precision) print_precision(*library.precision, description);
  if (library.tuned_layers > 0) print_field("tuned", "{} kinds of layer, by `planish tune`", library.tuned_layers);
  return 0;
}

}  // namespace

Subcommand compile_command() {
  const auto arguments = std::make_shared<CompileArguments>();
  return {
      "compile", "Compile a model into a native library and its C header", "planish compile model.onnx -o model.so",
      arguments->options_and({
          {"-o,--output", &arguments->library, "The library: shared, or .a or .o to link. The header goes beside it",
           "OUT.so", true},
          {"--name", &arguments->given.name, "The library exports PREFIX_api (default: the output's name)", "PREFIX"},
          {"--params", &arguments->parameters, "Write the weights here, not into the library", "FILE"},
          {"--graph", &arguments->graph, "Write the graph JSON here", "FILE"},
          {"--system-lib", &arguments->system_lib,
           "The runtime finds the model by name once it is linked in or opened"},
      }),
      [arguments] { return compile(*arguments); }};
}

}  // namespace planish::cli
