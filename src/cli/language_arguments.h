#pragma once

#include "cli/model_arguments.h"

namespace planish::cli {

LanguageModel open_language_model(const RunArguments& arguments);

/// The options of a command that runs a language model, then `others`.
std::vector<Option> language_options_and(RunArguments& arguments, std::vector<Option> others);

/// A text from the command line or from a file.
struct TextArguments {
  std::optional<std::string> prompt;
  std::string file;

  std::vector<Option> options_and(std::vector<Option> others);
  std::string read() const;
};

}  // namespace planish::cli
