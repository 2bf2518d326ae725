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

Json budget_as_json(const PrecisionReport& precision) {
  Json wide = Json::array();
  for (const auto& [name, type] : precision.wide_layers) wide.push_back({{"name", name}, {"precision", type}});
  return {{"min_cosine", precision.min_cosine},
          {"calibrated", precision.is_calibrated},
          {"held_out_samples", precision.held_out_samples},
          {"narrow_tables", precision.narrow_tables},
          {"wide_layers", wide}};
}

void print_budget(const PrecisionReport& report, const Json& plan) {
  if (report.narrow_tables > 0)
    print_field("", "and in {} embedding table{}", report.narrow_tables, report.narrow_tables == 1 ? "" : "s");
  print_field("", "activations are scaled {}", report.is_calibrated ? "by calibrated ranges" : "at run time");
  if (const std::size_t count = plan.at("dynamic_operands").size(); count > 0)
    print_field("", "except for {}, which suited no range and {} scaled at run time", count, count == 1 ? "is" : "are");
  print_field("budget", "a cosine of {}, for which {} wider", report.min_cosine,
              report.wide_layers.empty() ? "no layer is left" : "these layers are left");
  for (const auto& [name, precision] : report.wide_layers) print_field("", "{:<5}{}", precision, name);
}

std::string describe_samples(const PrecisionReport& report) {
  if (report.samples == 0) return "on generated inputs; --calibrate DATA measures it on yours";
  if (report.is_calibrated && report.held_out_samples == 0)
    return "on the one sample that was calibrated on, so others may fare worse; give several to check that";
  return fmt::format(
      "at the worst of {} sample{}{}", report.samples, report.samples == 1 ? "" : "s",
      report.is_calibrated ? fmt::format(", {} of them not calibrated on", report.held_out_samples) : "");
}

void print_precision(const PrecisionReport& report, const Json& description) {
  const std::string precision = description.at("precision");
  const auto in_words = std::ranges::count_if(
      description.at("steps"), [](const Json& step) { return step.value("/work/operands"_json_pointer, "") == "i16"; });
  print_field("precision", "{} in {} of {} products{}", precision, report.low_precision_products, report.products,
              in_words > 0 ? fmt::format(", and 16-bit integers in {}", in_words) : "");
  const Target target = find_target(description.at("target").get<std::string>(), precision == "bf16");
  if (precision == "bf16" && target.has_gpu()) {
    if (!target.gpu.tensor_instruction(ElementType::bf16))
      print_field("", "{} has no bf16 instructions, so it only saves memory", target.name);
  } else if (precision == "bf16" && !target.oldest().has_dot_product(ElementType::bf16)) {
    print_field("", "{} has no bf16 instructions, so there it saves memory but costs time", target.oldest().name);
  }
  if (precision == "int8") print_budget(report, description.at("int8"));
  if (!report.unmeasured.empty()) {
    print_field("error", "not measured: {}", report.unmeasured);
    return;
  }
  print_field("error", "against f32, {}", describe_samples(report));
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
    if (library.precision && description.at("precision") == "int8")
      report["error"].update(budget_as_json(*library.precision));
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
