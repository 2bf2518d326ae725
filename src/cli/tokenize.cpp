#include "base/text.h"
#include "cli/language_arguments.h"
#include "cli/report.h"
#include "import/models/source.h"
#include "io/tensors/json_text.h"
#include "tasks/state.h"
#include "text/chat.h"

namespace planish::cli {
namespace {

struct TokenizeArguments : RunArguments {
  TextArguments text;
  bool is_chat = false;
};

void print_tokens(const text::Tokenizer& tokenizer, const std::string& text, const TokenizeArguments& arguments) {
  const bool json = arguments.json;
  const text::Tokens tokens = arguments.is_chat ? text::encode_chat(tokenizer, text) : tokenizer.encode(text);
  std::vector<std::string> pieces;
  for (const text::Token token : tokens) pieces.push_back(io::escape_invalid_utf8(tokenizer.piece(token)));
  if (json) print_json({{"ids", tokens}, {"pieces", pieces}, {"text", tokenizer.decode(tokens)}});
  for (std::size_t i = 0; !json && i < tokens.size(); ++i)
    fmt::print("{:>7} {}\n", tokens[i], printable(io::json_string(pieces[i])));
}

int tokenize(const TokenizeArguments& arguments) {
  const std::string text = arguments.text.read();
  const auto source = importer::find_model(arguments.model, {.is_language_model = true});
  const std::string& name = source.name;
  print_tokens({source.kind == importer::ModelKind::library
                    ? text::Vocabulary::read(detail::read_attachment(*run::open_code(source.file)->info, name), name)
                    : text::Vocabulary::read_strictly(importer::models::LanguageSource(source).file().metadata, name),
                name},
               text, arguments);
  return 0;
}

}  // namespace

Subcommand tokenize_command() {
  const auto arguments = std::make_shared<TokenizeArguments>();
  return {
      "tokenize", "Cut a text into a language model's tokens, adding none",
      "planish tokenize model.gguf -p \"Hello there\"",
      arguments->text.options_and({{"MODEL", &arguments->model, "A language model, compiled or not", "", true},
                                   {"--chat", &arguments->is_chat,
                                    "The text is a JSON array of messages: give the prompt that `chat` makes of them"},
                                   {"--json", &arguments->json, "Print JSON"}}),
      [arguments] { return tokenize(*arguments); }};
}

}  // namespace planish::cli
