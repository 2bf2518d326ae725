#include "compiler/codegen/link.h"

#include <lld/Common/Driver.h>
#include <llvm/Support/raw_ostream.h>

#include <mutex>

#include "base/error.h"
#include "compiler/codegen/static_library.h"
#include "compiler/codegen/system_stubs.h"

LLD_HAS_DRIVER(elf)

// NOLINTBEGIN(modernize-avoid-c-arrays)
extern "C" const char planish_runtime_x86_64_begin[], planish_runtime_x86_64_end[];
extern "C" const char planish_runtime_aarch64_begin[], planish_runtime_aarch64_end[];
// NOLINTEND(modernize-avoid-c-arrays)

namespace planish::codegen {
namespace {

std::string_view runtime_object(Architecture architecture) {
  if (architecture == Architecture::x86_64) return {planish_runtime_x86_64_begin, planish_runtime_x86_64_end};
  return {planish_runtime_aarch64_begin, planish_runtime_aarch64_end};
}

void call_lld(const std::vector<std::string>& arguments, const std::string& output) {
  // With more threads, a link hangs in a child that was forked after an earlier one.
  std::vector<const char*> words{"ld.lld", "--threads=1", "-o", output.c_str()};
  for (const std::string& argument : arguments) words.push_back(argument.c_str());
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  static std::mutex one_at_a_time;  // lld's state is global.
  const std::scoped_lock lock(one_at_a_time);
  if (lld::lldMain(words, stream, stream, {{lld::Gnu, &lld::elf::link}}).retCode == 0) return;
  if (messages.find("undefined symbol") != std::string::npos) throw InternalError("{}", messages);
  throw UserError("cannot link the library: {}", messages);
}

}  // namespace

std::string run_linker(TemporaryFiles& files, const std::string& output, const std::vector<std::string>& arguments) {
  // Given a file, lld takes over the process's signal handlers, and ends the process if the disk is full. It also
  // keeps 100 kB of each link until its thread ends.
  return files.receive(output, [&](const std::string& pipe) { call_lld(arguments, pipe); });
}

std::string link_library(TemporaryFiles& files, Architecture architecture, const std::vector<std::string>& objects) {
  // Weights go last, or beyond 2 GB they would push the code out of reach of its data.
  const std::string script = files.write("layout.ld", "SECTIONS { .lrodata : { *(.lrodata) } } INSERT AFTER .bss;\n");
  std::vector<std::string> arguments{"-shared",        "-z",          "defs",          "-z", "now",
                                     "--eh-frame-hdr", "--as-needed", "--gc-sections", "-T", script};
  arguments.insert(arguments.end(), objects.begin(), objects.end());
  arguments.push_back(files.write("runtime.o", runtime_object(architecture)));
  for (const std::string& stub : make_system_stubs(files, architecture)) arguments.push_back(stub);
  return run_linker(files, "library", arguments);
}

std::string link_object(TemporaryFiles& files, Architecture architecture, const std::vector<std::string>& code,
                        const std::string& data) {
  const std::string_view runtime = runtime_object(architecture);
  std::vector<std::string> arguments{"-r"};
  for (const std::string& part : code)
    arguments.push_back(files.write(fmt::format("code.{}.o", arguments.size()), with_mergeable_runtime(part, runtime)));
  arguments.push_back(data);
  arguments.push_back(files.write("runtime.o", with_mergeable_runtime(runtime, runtime)));
  return run_linker(files, "object", arguments);
}

}  // namespace planish::codegen
