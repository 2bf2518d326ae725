#include "base/text.h"
#include "cli/model_arguments.h"
#include "cli/report.h"
#include "run/description.h"

namespace planish::cli {
namespace {

struct PackArguments : ModelArguments {
  std::string library;
  std::string output;
};

int pack(const PackArguments& arguments) {
  const Json description = run::read_description(arguments.library);
  planish::pack(arguments.model, arguments.library, arguments.output, arguments.compile_options());
  const std::uint64_t bytes = description.at("weight_bytes");
  if (arguments.json) {
    print_json({{"parameters", arguments.output}, {"weight_bytes", bytes}});
  } else {
    print_field("wrote", "{}, {}", arguments.output, human_bytes(bytes));
  }
  return 0;
}

}  // namespace

Subcommand pack_command() {
  const auto arguments = std::make_shared<PackArguments>();
  return {
      "pack",
      "Pack a model's weights for a library that was compiled from the same graph",
      "planish pack retrained.onnx --for model.so -o retrained.params",
      {{"MODEL", &arguments->model, "The model with the new weights, or a tensor file with only those", "", true},
       {"--for", &arguments->library, "The shared library, or its graph file", "FILE", true},
       {"-o,--output", &arguments->output, "The parameter file", "FILE", true},
       {"--shape", &arguments->shapes, "As it was given to compile", "NAME=1x3xHxW"},
       {"--weights", &arguments->given.weights, "Weights in place of the model's own", "FILE"},
       {"--stateful", &arguments->given.stateful, "As it was given to compile"},
       {"--context", &arguments->given.context, "As it was given to compile", "N"},
       {"--quantize", &arguments->given.quantize, "As it was given to compile", "TYPE"},
       {"--lora", &arguments->given.lora, "An adapter with the layers and ranks of the one given to compile", "FILE"},
       {"--calibrate", &arguments->calibrate, "Typical inputs, for a library in int8", "DATA"},
       {"--min-cosine", &arguments->given.min_cosine, "The error budget of int8 (default: the library's)", "X"},
       {"--json", &arguments->json, "Print JSON"}},
      [arguments] { return pack(*arguments); }};
}

}  // namespace planish::cli
