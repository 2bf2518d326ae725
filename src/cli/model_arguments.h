// The flags that name a model and say how to compile and run it. They only fill the public options: what each means,
// and which go together, is decided in src/api.
#pragma once

#include "cli/command.h"
#include "planish/model.h"

namespace planish::cli {

struct ModelArguments {
  std::string model;
  bool json = false;

  /// MODEL, then `others`, then the flags of CompileOptions.
  std::vector<Option> options_and(const std::vector<Option>& others);
  /// Throws UsageError for a malformed --shape.
  CompileOptions compile_options() const;

  /// The parser writes most flags straight into this. The three below need converting, which `compile_options` does.
  CompileOptions given;
  std::vector<std::string> shapes;
  std::string libs;
  std::string calibrate;
};

/// What every command that runs a model takes.
struct RunArguments : ModelArguments {
  std::vector<std::string> input_files;
  std::string inputs_file;
  std::string parameters;

  std::vector<Option> run_options_and(std::vector<Option> others);
  Option device_option();
};

/// Keeps only the options with these names, such as "MODEL" or "--json".
std::vector<Option> only(std::vector<Option> options, const std::vector<std::string_view>& names);

}  // namespace planish::cli
