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
};

struct Subcommand {
  std::string name;
  std::string summary;
  std::string example;
  std::vector<Option> options;
  /// Returns the exit status. Owns the storage that `options` point into.
  std::function<int()> run;
};

Subcommand compile_command();
Subcommand pack_command();
Subcommand run_command();
Subcommand bench_command();
Subcommand verify_command();
Subcommand tune_command();
Subcommand inspect_command();
Subcommand convert_command();
Subcommand diff_command();
Subcommand generate_command();
Subcommand chat_command();
Subcommand tokenize_command();
Subcommand perplexity_command();
Subcommand conform_command();
Subcommand datagen_command();
Subcommand devices_command();
Subcommand completion_command();

std::vector<Subcommand> all_commands();

}  // namespace planish::cli
