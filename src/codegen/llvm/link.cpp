#include "codegen/link.h"

#include <lld/Common/Driver.h>
#include <llvm/Support/raw_ostream.h>

#include <mutex>

#include "base/error.h"
#include "codegen/static_library.h"
#include "codegen/system_stubs.h"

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

}  // namespace

void run_linker(const std::vector<std::string>& arguments) {
  // With more threads, a link hangs in a child that was forked after an earlier one. Without the mapping, a full disk
  // is an error rather than SIGBUS.
  std::vector<const char*> words{"ld.lld", "--threads=1", "--no-mmap-output-file"};
  for (const std::string& argument : arguments) words.push_back(argument.c_str());
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  static std::mutex one_at_a_time;  // lld's state is global.
  const std::scoped_lock lock(one_at_a_time);
  if (lld::lldMain(words, stream, stream, {{lld::Gnu, &lld::elf::link}}).retCode == 0) return;
  if (messages.find("undefined symbol") != std::string::npos) throw InternalError("{}", messages);
  throw UserError("cannot link the library: {}", messages);
}

void link_library(const TemporaryFolder& folder, Architecture architecture, const std::vector<std::string>& objects,
                  const std::string& output) {
  // Weights go last, or beyond 2 GB they would push the code out of reach of its data.
  const std::string script = folder.write("layout.ld", "SECTIONS { .lrodata : { *(.lrodata) } } INSERT AFTER .bss;\n");
  std::vector<std::string> arguments{"-shared",       "-z", "defs", "-z", "now", "--eh-frame-hdr", "--as-needed",
                                     "--gc-sections", "-T", script, "-o", output};
  arguments.insert(arguments.end(), objects.begin(), objects.end());
  arguments.push_back(folder.write("runtime.o", runtime_object(architecture)));
  for (const std::string& stub : make_system_stubs(folder, architecture)) arguments.push_back(stub);
  run_linker(arguments);
}

void link_object(const TemporaryFolder& folder, Architecture architecture, const std::string& code,
                 const std::string& data, const std::string& output) {
  const std::string_view runtime = runtime_object(architecture);
  run_linker({"-r", "-o", output, folder.write("code.o", with_mergeable_runtime(code, runtime)), data,
              folder.write("runtime.o", with_mergeable_runtime(runtime, runtime))});
}

}  // namespace planish::codegen
