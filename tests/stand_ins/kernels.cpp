// Compiles a GPU's kernels for the CPU.
#include <dlfcn.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <utility>

#include "stand_ins/device.h"

namespace stand_in {
namespace {

/// The place after the string or the parentheses that open at `start`.
std::size_t skip_group(const std::string& text, std::size_t start) {
  if (text[start] == '"') return text.find('"', start + 1) + 1;
  std::size_t at = start + 1;
  while (text.at(at) != ')') at = text[at] == '"' || text[at] == '(' ? skip_group(text, at) : at + 1;
  return at + 1;
}

/// A call of the emulator, for what stands between the parentheses of an `asm` statement.
std::string emulated(const std::string& statement) {
  std::string text;
  std::string constraints;
  std::string operands;
  int section = 0;  // The text, the outputs, the inputs, and what is clobbered.
  for (std::size_t at = 0; at < statement.size() && section < 3;) {
    if (statement[at] != '"') {
      section += statement[at++] == ':' ? 1 : 0;
      continue;
    }
    const std::size_t start = std::exchange(at, skip_group(statement, at));
    if (section == 0) {
      text += statement.substr(start, at - start);
      continue;
    }
    const std::string constraint = fmt::format("{:>2}", statement.substr(start + 1, at - start - 2));
    const std::size_t open = statement.find('(', at);
    at = skip_group(statement, open);
    const char* conversion = section == 1 ? "&" : constraint == " f" ? "__float_as_uint" : "";
    constraints += constraint;
    operands += fmt::format("(unsigned long){}{}, ", conversion, statement.substr(open, at - open));
  }
  return fmt::format(
      "({{ static StandInAsm asm_statement = {{{}, \"{}\"}}; const unsigned long asm_operands[] = {{{}0}}; "
      "stand_in_asm(&asm_statement, asm_operands, __builtin_return_address(0)); }})",
      text, constraints, operands);
}

std::string without_asm(std::string source) {
  for (const std::string_view keyword : {" asm(", " asm volatile("}) {
    for (std::size_t at = source.find(keyword); at != std::string::npos; at = source.find(keyword, at + 1)) {
      const std::size_t open = at + keyword.size() - 1;
      const std::size_t end = skip_group(source, open);
      source.replace(at + 1, end - at - 1, emulated(source.substr(open + 1, end - open - 2)));
    }
  }
  return source;
}

/// Puts the array that a line of CUDA declares into the block's shared memory.
std::string placed_in_shared_memory(const std::string& line) {
  const std::size_t bracket = line.find('[');
  const std::size_t space = line.rfind(' ', bracket);
  const std::size_t before_type = line.rfind(' ', space - 1);
  const std::string type = line.substr(before_type, space - before_type);
  const std::string name = line.substr(space, bracket - space);
  if (line.starts_with("  extern ")) {
    constexpr std::string_view kAlign = "__align__(";
    const std::size_t align = line.find(kAlign);
    return fmt::format("{0}* const{1} = ({0}*)stand_in_dynamic_shared({2});", type, name,
                       align == std::string::npos ? 16 : std::stoi(line.substr(align + kAlign.size())));
  }
  return fmt::format("auto&{1} = *({0}(*){2})stand_in_shared_array(sizeof({0}{2}));", type, name,
                     line.substr(bracket, line.find(']') + 1 - bracket));
}

/// Adds an entry for each kernel, and does what no macro can.
std::string as_cpp(const std::string& source) {
  std::string text;
  std::string entry;
  std::istringstream lines(without_asm(source));
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("  threadgroup ") && line.ends_with("(16)));")) line.insert(0, "static");
    if (line.starts_with("  __shared__ ") || line.starts_with("  extern __shared__ "))
      line = placed_in_shared_memory(line);
    const std::size_t name = line.find(" kernel_");
    if (name != std::string::npos && line.ends_with(") {") && !line.starts_with(' ')) {
      entry = fmt::format("extern \"C\" void run_{0}(void* const* arguments) {{ run_kernel({0}, arguments); }}\n",
                          line.substr(name + 1, line.find('(', name) - name - 1));
    }
    text += line + '\n';
    // The entry follows its kernel at once, so that an #ifdef covers both.
    if (line == "}") text += std::exchange(entry, "");
  }
  return text;
}

}  // namespace

Program::Program(const std::string& source, const std::string& language, const std::string& flags) {
  std::string folder = std::filesystem::temp_directory_path() / "stand_in_XXXXXX";
  require(mkdtemp(folder.data()), "cannot make a folder");
  std::ofstream(folder + "/kernels.cpp") << "#include <" << language << ">\n" << as_cpp(source);
  const std::string command = fmt::format(
      "env -u LD_PRELOAD '{0}' -x c++ -std=c++14 -O0 -w -ffp-contract=off {3} "
      "-fsanitize=signed-integer-overflow,shift,bounds,alignment "
      "-fsanitize-trap=all -shared -fPIC -I '{1}' '{2}/kernels.cpp' -lm -o '{2}/kernels.so'",
      STAND_IN_COMPILER, STAND_IN_LANGUAGES, folder, flags);
  require(std::system(command.c_str()) == 0, "the kernels do not compile");  // NOLINT(bugprone-command-processor)
  library_ = dlopen((folder + "/kernels.so").c_str(), RTLD_NOW);
  if (!library_) fail(dlerror());
  std::filesystem::remove_all(folder);
}

Program::Kernel Program::find(const std::string& name) const {
  return reinterpret_cast<Kernel>(dlsym(library_, ("run_" + name).c_str()));
}

}  // namespace stand_in
