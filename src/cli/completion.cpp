#include "base/text.h"
#include "cli/command.h"
#include "import/models/source.h"
#include "target/target.h"

namespace planish::cli {
namespace {

std::vector<std::string> values_of(const Option& option) {
  // --quantize lists no choices, since the parser would then refuse a type's name in upper case.
  if (option.names == "--quantize") {
    const std::vector<std::string_view> names = importer::models::quantization_names();
    return {names.begin(), names.end()};
  }
  if (option.names != "--target") return option.choices;
  std::vector<std::string> names;
  for (const std::string& name : split(target_names(), ',')) {
    if (!name.ends_with("NN")) names.push_back(name.substr(name.find_first_not_of(' ')));
  }
  return names;
}

/// The command's arms of a bash `case` on "COMMAND PREVIOUS_WORD". Where no arm offers words, bash offers files.
std::string arms_for(const Subcommand& command) {
  std::vector<std::string> flags{"--help"};
  std::string arms;
  for (const Option& option : command.options) {
    if (!option.names.starts_with('-')) continue;
    const std::vector<std::string> names = split(option.names, ',');
    flags.insert(flags.end(), names.begin(), names.end());
    if (const std::vector<std::string> values = values_of(option); !values.empty())
      arms += fmt::format("    '{} {}') words='{}' ;;\n", command.name, names.back(), join(values, " "));
  }
  return arms + fmt::format("    '{} '*) [[ $2 == -* ]] && words='{}' ;;\n", command.name, join(flags, " "));
}

int print_completion() {
  const std::vector<Subcommand> commands = all_commands();
  fmt::print(R"(_planish() {{
  local words=
  ((COMP_CWORD == 1)) && words='{} --help --version'
  ((COMP_CWORD > 1)) && case "${{COMP_WORDS[1]}} $3" in
{}  esac
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$2")
}}
complete -o default -F _planish planish
)",
             join(commands, " ", &Subcommand::name), join(commands, "", arms_for));
  return 0;
}

}  // namespace

Subcommand completion_command() {
  return {"completion",
          "Print the script by which bash completes these commands",
          "source <(planish completion)",
          {},
          print_completion};
}

}  // namespace planish::cli
