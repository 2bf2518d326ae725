#include "cli/language_arguments.h"

#include "compiler/driver/cache.h"
#include "import/models/source.h"
#include "io/read_limits.h"

namespace planish::cli {

std::shared_ptr<detail::LanguageState> open_language_model(const RunArguments& arguments) {
  const int threads = arguments.checked_threads();
  if (arguments.device != 0) throw UsageError("--device: a language model runs on the first GPU of its kind");
  compiler::Loaded loaded{arguments.open_library(), run::map_parameters(arguments.parameters)};
  if (!loaded.code) {
    if (!arguments.parameters.empty())
      throw UsageError("--params is for a compiled library, which {} is not", arguments.model);
    const compiler::Options options = arguments.runnable_options({});
    const importer::models::Source source(arguments.model);
    loaded = compiler::load_by_identity(source.identity(arguments.context), options, [&](compiler::Options& chosen) {
      chosen.attachment = source.attachment(arguments.context);
      return source.graph(arguments.context);
    });
  }
  return std::make_shared<detail::LanguageState>(loaded.code, loaded.parameters, threads, arguments.model);
}

std::vector<Option> language_options_and(RunArguments& arguments, std::vector<Option> others) {
  std::vector<Option> options = arguments.run_options_and(std::move(others));
  std::erase_if(options, [](const Option& option) {
    return std::ranges::count(std::array{"--inputs", "--input", "--shape", "--weights", "--calibrate", "--untuned"},
                              option.names) > 0;
  });
  for (Option& option : options) {
    // Scripts may give it as f32, the one value that is not refused.
    option.is_hidden = option.names == "--precision";
    if (option.names == "MODEL")
      option.help = "A GGUF or GGML file, a compiled language model, a Hugging Face folder or hf:OWNER/NAME[/FILE]";
  }
  return options;
}

std::vector<Option> TextArguments::options_and(std::vector<Option> others) {
  others.insert(others.begin(), {{"-p,--prompt", &prompt, "The text", "TEXT"},
                                 {"-f,--file", &file, "A file that holds it, or - for standard input", "FILE"}});
  return others;
}

std::string TextArguments::read() const {
  if (prompt.has_value() == !file.empty()) throw UsageError("give the text either with -p TEXT or with -f FILE");
  if (prompt) return *prompt;
  constexpr std::string_view kByteOrderMark = "\ufeff";
  const Buffer contents = map_file(file == "-" ? "/dev/stdin" : file);
  const std::string_view text = io::as_text(contents.bytes());
  io::kTextBytes.check(text.size(), {file});
  if (!io::is_utf8(text)) throw UserError("{}: the text is not UTF-8; save it as that", file);
  return std::string(text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0));
}

}  // namespace planish::cli
