#include <chrono>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "cli/model_arguments.h"
#include "compiler/export.h"

namespace planish::cli {
namespace {

struct CompileArguments : ModelArguments {
  compiler::ExportPaths paths;
  std::string name;
  bool system_library = false;
};

int compile(const CompileArguments& arguments) {
  const auto start = std::chrono::steady_clock::now();
  const compiler::ExportPaths& paths = arguments.paths;
  as_usage("", [&] { paths.check({arguments.model, arguments.weights}); });
  if (!arguments.name.empty()) as_usage("--name: ", [&] { compiler::Options{.name = arguments.name}.check(); });
  compiler::Exporter exporter(paths);
  const frontend::Model model = arguments.load();
  compiler::Options options = arguments.compile_options(model);
  options.name = arguments.name;
  options.system_library = arguments.system_library;
  const compiler::Artifact artifact = exporter.write(*model.graph, options);

  const auto description = nlohmann::ordered_json::parse(artifact.description);
  const std::uint64_t bytes = std::filesystem::file_size(artifact.library);
  const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  if (arguments.json) {
    nlohmann::ordered_json report{{"library", paths.library}, {"header", paths.header()}, {"library_bytes", bytes}};
    for (const char* key :
         {"name", "target", "inputs", "outputs", "weight_bytes", "run_memory_bytes", "cpu_features"}) {
      report[key] = description.at(key);
    }
    report["compile_seconds"] = seconds;
    print_json(report);
  } else {
    fmt::print("{:<12}{} and {} in {:.1f} s; call {}_api()\n", "wrote", printable(paths.library),
               printable(paths.header()), seconds, description.at("name").get<std::string>());
    print_library(description, bytes);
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
