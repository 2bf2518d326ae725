#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/usage.h"

namespace planish::cli {

/// Options are described as data so that only main.cpp pays for compiling the parser.
struct Option {
  std::string names;  ///< "-o,--output", or "MODEL" for a positional argument.
  std::variant<bool*, int*, std::int64_t*, double*, std::string*, std::vector<std::string>*,
               std::optional<std::int64_t>*, std::optional<double>*, std::optional<std::string>*>
      target;
  std::string help;
  std::string value_name = {};
  bool required = false;
  std::vector<std::string> choices = {};
  bool is_hidden = false;  ///< Accepted, but left out of the help and of completion.
};

struct Command {
  std::string name;
  std::string summary;
  std::string example;
  std::vector<Option> options;
  /// Returns the exit status. Owns the storage that `options` point into.
  std::function<int()> run;
};

Command compile_command();
Command pack_command();
Command run_command();
Command bench_command();
Command verify_command();
Command tune_command();
Command inspect_command();
Command convert_command();
Command diff_command();
Command generate_command();
Command chat_command();
Command tokenize_command();
Command perplexity_command();
Command conform_command();
Command datagen_command();
Command devices_command();
Command completion_command();

std::vector<Command> all_commands();

}  // namespace planish::cli
