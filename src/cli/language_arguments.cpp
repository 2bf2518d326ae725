#include "cli/language_arguments.h"

#include <algorithm>
#include <array>

#include "api/options.h"
#include "base/file.h"
#include "io/progress_bar.h"
#include "io/read_limits.h"
#include "io/source.h"

namespace planish::cli {

LanguageModel open_language_model(const RunArguments& arguments) {
  const CompileOptions options = arguments.compile_options();
  if (options.device != 0) throw UsageError("--device: a language model runs on the first GPU of its kind");
  detail::check_for_language_model(options);
  io::ProgressBar bar("loading");
  return load_language_model(arguments.model, {.context = options.context,
                                               .exact = options.exact,
                                               .threads = options.threads,
                                               .params = arguments.parameters,
                                               .target = options.target,
                                               .optimize = options.optimize,
                                               .libs = options.libs,
                                               .opt_level = options.opt_level,
                                               .progress = bar.callback(),
                                               .quantize = options.quantize,
                                               .precision = options.precision,
                                               .lora = options.lora});
}

std::vector<Option> language_options_and(RunArguments& arguments, std::vector<Option> others) {
  std::vector<Option> options = arguments.run_options_and(std::move(others));
  std::erase_if(options, [](const Option& option) {
    return std::ranges::count(std::array{"--inputs", "--input", "--shape", "--weights", "--calibrate", "--min-cosine",
                                         "--untuned", "--stateful"},
                              option.names) > 0;
  });
  for (Option& option : options) {
    if (option.names == "--precision") {
      option.help = "On CUDA, bf16 lets prompts multiply unquantised weights on the tensor cores (default: f32)";
      std::erase(option.choices, "int8");
    }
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
