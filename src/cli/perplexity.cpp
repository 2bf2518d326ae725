#include "cli/language_arguments.h"
#include "cli/report.h"

namespace planish::cli {
namespace {

struct PerplexityArguments : RunArguments {
  TextArguments text;
  std::int64_t window = 512;
};

int measure(const PerplexityArguments& arguments) {
  const std::string text = arguments.text.read();
  const Perplexity result = open_language_model(arguments).perplexity(text, arguments.window);
  if (arguments.json) {
    print_json({{"perplexity", result.value}, {"scored_tokens", result.scored_tokens}});
  } else {
    fmt::print("perplexity {:.4f} over {} tokens\n", result.value, result.scored_tokens);
  }
  return 0;
}

}  // namespace

Subcommand perplexity_command() {
  const auto arguments = std::make_shared<PerplexityArguments>();
  return {
      "perplexity", "Measure how well a language model predicts a text", "planish perplexity model.gguf -f book.txt",
      language_options_and(*arguments, arguments->text.options_and(
                                           {{"--window", &arguments->window,
                                             "Tokens in a window, whose second half is scored (default: 512)", "N"}})),
      [arguments] { return measure(*arguments); }};
}

}  // namespace planish::cli
