#pragma once

#include "cli/runner.h"
#include "tasks/state.h"

namespace planish::cli {

/// MODEL as a language model, compiled unless it is a library or the cache has it.
std::shared_ptr<detail::LanguageState> open_language_model(const RunArguments& arguments);

/// The options of a command that runs one.
std::vector<Option> language_options_and(RunArguments& arguments, std::vector<Option> others);

/// A text from the command line or from a file.
struct TextArguments {
  std::optional<std::string> prompt;
  std::string file;

  std::vector<Option> options_and(std::vector<Option> others);
  std::string read() const;
};

}  // namespace planish::cli
