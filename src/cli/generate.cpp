// The commands that write text: generate and chat.
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <utility>

#include "base/text.h"
#include "cli/language_arguments.h"
#include "cli/line_reader.h"
#include "cli/report.h"
#include "text/reply_stream.h"
#include "text/sampler.h"

namespace planish::cli {
namespace {

constexpr int kInterrupted = 128 + SIGINT;

struct GenerateArguments : RunArguments {
  TextArguments text;
  std::string system;
  GenerateOptions sampling;
  std::int64_t seed = -1;

  std::vector<Option> sampling_options_and(std::vector<Option> others) {
    others.insert(
        others.end(),
        {{"-n,--max-tokens", &sampling.max_tokens, "The longest reply (default: the model's, or until it ends)", "N"},
         {"--temperature", &sampling.temperature, "0 always takes the likeliest token (default: the model's, or 0.8)",
          "T"},
         {"--top-k", &sampling.top_k, "Choose among so many tokens, or 0 for all (default: the model's, or 40)", "K"},
         {"--top-p", &sampling.top_p, "Choose among the likeliest that add up to this (default: the model's, or 0.95)",
          "P"},
         {"--min-p", &sampling.min_p,
          "Drop tokens less likely than this share of the best (default: the model's, or 0.05)", "P"},
         {"--repeat-penalty", &sampling.repeat_penalty,
          "Above 1, recent tokens become less likely (default: the model's, or 1)", "X"},
         {"--repeat-window", &sampling.repeat_window, "How many tokens are recent (default: the model's, or 64)", "N"},
         {"--seed", &seed, "The same seed gives the same text (default: another each time)", "N"},
         {"--stop", &sampling.stop, "End a reply before this text (repeatable)", "TEXT"},
         {"--ignore-model-settings", &sampling.ignore_model_settings,
          "Follow none of the model's own defaults, limits and suppressed tokens"}});
    return language_options_and(*this, std::move(others));
  }

  /// Throws UsageError for a bad value, so that the user need not wait for the model to compile.
  GenerateOptions generate_options() const {
    GenerateOptions options = sampling;
    if (seed >= 0) options.seed = seed;
    as_usage("", [&] { return std::pair(text::Sampler(options), text::ReplyStream(options.stop)); });
    return options;
  }
};

/// Makes Ctrl-C end the reply and not the program, for as long as this object lives.
class Interruptible {
 public:
  explicit Interruptible(const LanguageModel& model) {
    replying() = &model;
    before_ = std::signal(SIGINT, [](int) { replying().load()->cancel(); });  // NOLINT(bugprone-signal-handler)
  }
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible() { std::signal(SIGINT, before_); }

 private:
  static std::atomic<const LanguageModel*>& replying() {
    static std::atomic<const LanguageModel*> model;
    return model;
  }

  void (*before_)(int);
};

/// Writes a piece of a reply. Control characters are escaped only for a terminal, which a model must not drive.
bool write_piece(std::FILE* file, std::string_view piece) {
  const std::string shown = isatty(fileno(file)) ? join(split(piece, '\t'), "\t", printable) : std::string(piece);
  return std::fwrite(shown.data(), 1, shown.size(), file) == shown.size() && std::fflush(file) == 0;
}

bool show(std::string_view piece) { return write_piece(stdout, piece); }

/// Reasoning is progress and not the result, so it goes to stderr, with a blank line between it and the answer.
class ReasoningDisplay {
 public:
  void add(std::string_view piece) {
    if (!std::exchange(is_open_, true)) std::fputs("Thinking: ", stderr);
    write_piece(stderr, piece);
  }
  void close() {
    if (std::exchange(is_open_, false)) std::fputs("\n\n", stderr);
  }

 private:
  bool is_open_ = false;
};

/// With --json, each reply is one line.
Reply reply_with(const GenerateArguments& arguments, const LanguageModel& model, GenerateOptions options,
                 const std::function<Reply(const GenerateOptions&, const TextCallback&)>& call) {
  const Interruptible interruptible(model);
  ReasoningDisplay reasoning;
  TextCallback on_text;
  if (!arguments.json) {
    options.on_reasoning = [&](std::string_view piece) {
      reasoning.add(piece);
      return true;
    };
    on_text = [&](std::string_view piece) {
      reasoning.close();
      return show(piece);
    };
  }
  Reply reply = call(options, on_text);
  reasoning.close();
  const Json report{{"text", reply.text},
                    {"reasoning", reply.reasoning},
                    {"ids", reply.tokens},
                    {"finish_reason", reply.finish_reason},
                    {"prompt_tokens", reply.prompt_tokens},
                    {"reused_tokens", reply.reused_tokens}};
  if (!show(arguments.json ? report.dump() + "\n" : "\n") || std::ferror(stdout))
    throw UserError("cannot write to standard output");
  if (reply.finish_reason == "context")
    fmt::print(stderr, "planish: note: the reply stops here, as the context of {} tokens is full\n",
               model.context_length());
  if (reply.finish_reason == "length" && arguments.sampling.max_tokens == kModelDefault)
    fmt::print(stderr, "planish: note: the reply stops here, at the model's own limit; -n gives another\n");
  return reply;
}

int generate(const GenerateArguments& arguments) {
  const GenerateOptions options = arguments.generate_options();
  const std::string prompt = arguments.text.read();
  LanguageModel model = open_language_model(arguments);
  const Reply reply =
      reply_with(arguments, model, options, [&](const GenerateOptions& given, const TextCallback& on_text) {
        return model.generate(prompt, given, on_text);
      });
  return reply.finish_reason == "cancelled" ? kInterrupted : 0;
}

int chat(const GenerateArguments& arguments) {
  const GenerateOptions options = arguments.generate_options();
  // The reader comes first, so that what is pasted while the model loads is kept whole too.
  LineReader reader;
  LanguageModel model = open_language_model(arguments);
  const bool is_typed = reader.is_terminal();
  std::vector<Message> messages;
  if (!arguments.system.empty()) messages.push_back({"system", arguments.system});
  // A model that cannot chat says so before anything is typed.
  std::vector<Message> trial = messages;
  trial.push_back({"user", "Hello"});
  model.chat_prompt(trial);
  if (is_typed) std::fputs("Each line is a message. Ctrl-C stops a reply, and Ctrl-D ends the chat.\n", stderr);
  while (const std::optional<std::string> line = reader.read()) {
    if (line->empty()) continue;
    messages.push_back({"user", *line});
    try {
      const Reply reply =
          reply_with(arguments, model, options, [&](const GenerateOptions& given, const TextCallback& on_text) {
            return model.chat(messages, given, on_text);
          });
      if (reply.finish_reason == "cancelled" && !is_typed) return kInterrupted;
      messages.push_back({"assistant", reply.text});
    } catch (const Error& error) {
      if (!is_typed) throw;
      fmt::print(stderr, "planish: error: {}\n", printable(error.what()));
      messages.pop_back();
    }
  }
  return 0;
}

}  // namespace

Subcommand generate_command() {
  const auto arguments = std::make_shared<GenerateArguments>();
  return {
      "generate", "Continue a text with a language model", "planish generate model.gguf -p \"Once upon a time\" -n 64",
      arguments->sampling_options_and(arguments->text.options_and({})), [arguments] { return generate(*arguments); }};
}

Subcommand chat_command() {
  const auto arguments = std::make_shared<GenerateArguments>();
  return {"chat", "Talk with a language model, a line at a time", "planish chat hf:OWNER/NAME",
          arguments->sampling_options_and({{"--system", &arguments->system, "The system message", "TEXT"}}),
          [arguments] { return chat(*arguments); }};
}

}  // namespace planish::cli
