#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdio>

#include "base/input_log.h"
#include "base/text.h"
#include "cli/command.h"

namespace planish::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kBadUsage = 2;

void add_option(CLI::App& app, const Option& option) {
  CLI::Option* added = std::visit(
      [&]<class T>(T* target) {
        if constexpr (std::is_same_v<T, bool>) {
          return app.add_flag(option.names, *target, option.help);
        } else if constexpr (requires { target->has_value(); }) {
          // CLI11's own support for std::optional would take an empty text for an absent option.
          using Given = T::value_type;
          return app
              .add_option_function<Given>(
                  option.names, [target](const Given& value) { *target = value; }, option.help)
              ->type_name(option.value_name);
        } else {
          // Each use takes one value, or a repeatable option would swallow the positional argument after it.
          return app.add_option(option.names, *target, option.help)
              ->type_name(option.value_name)
              ->allow_extra_args(false);
        }
      },
      option.target);
  added->required(option.required);
  if (!option.choices.empty()) added->check(CLI::IsMember(option.choices));
}

int dispatch(int argc, char** argv) {
  CLI::App app("Compiles trained models into small, fast native libraries.", "planish");
  app.set_version_flag("--version", "planish " PLANISH_VERSION);
  const std::vector<Subcommand> commands = all_commands();
  for (const Subcommand& command : commands) {
    CLI::App* parser = app.add_subcommand(command.name, command.summary);
    parser->footer("Example:\n  " + command.example);
    for (const Option& option : command.options) add_option(*parser, option);
  }
  app.require_subcommand(0, 1);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  for (const Subcommand& command : commands) {
    if (app.got_subcommand(command.name)) return command.run();
  }
  std::fputs(app.help().c_str(), stderr);
  return kBadUsage;
}

int report(int status, const char* kind, const char* message) {
  std::fprintf(stderr, "planish: %s: %s\n", kind, printable(message).c_str());
  return status;
}

}  // namespace

std::vector<Subcommand> all_commands() {
  return {
      compile_command(), pack_command(),       run_command(),        bench_command(),   verify_command(),
      tune_command(),    inspect_command(),    convert_command(),    diff_command(),    generate_command(),
      chat_command(),    tokenize_command(),   perplexity_command(), conform_command(), datagen_command(),
      devices_command(), completion_command(),
  };
}

}  // namespace planish::cli

int main(int argc, char** argv) {
  using namespace planish;
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on the size of files is then an error, as a full disk is.
  spell_options_as_flags();
  try {
    const InputLog inputs;
    const int status = cli::dispatch(argc, argv);
    if (std::fflush(stdout) != 0) return cli::report(cli::kFailure, "error", "cannot write to standard output");
    return status;
  } catch (const UsageError& error) {
    return cli::report(cli::kBadUsage, "error", error.what());
  } catch (const Error& error) {
    return cli::report(cli::kFailure, "error", error.what());
  } catch (const std::bad_alloc&) {
    return cli::report(cli::kFailure, "error", "out of memory");
  } catch (const std::exception& error) {
    return cli::report(cli::kFailure, "internal error (a bug in Planish)", error.what());
  }
}
