#include "compiler/codegen/system_stubs.h"

#include <map>

#include "base/fork.h"
#include "base/text.h"
#include "compiler/codegen/elf_object.h"
#include "compiler/codegen/link.h"

namespace planish::codegen {
namespace {

struct Symbols {
  int minor;  ///< Of the glibc 2.x that brought the current version; `patch` is the x of 2.2.x and 2.3.x.
  int patch;
  const char* names;
};

// From `objdump -T` on x86-64. AArch64 starts at 2.17, which stands for every version before it.
const std::map<std::string, std::vector<Symbols>>& libraries() {
  static const std::map<std::string, std::vector<Symbols>> kLibraries = {
      {"libc.so.6",
       {{2, 5,
         "__cxa_finalize calloc close free madvise memcmp memmove memset open read sched_yield sigfillset snprintf "
         "strchr strcmp strlen strrchr strstr strtol syscall vsnprintf"},
        {3, 2, "__register_atfork"},
        {3, 4, "sched_getaffinity"},
        {14, 0, "memcpy"},
        {16, 0, "aligned_alloc getauxval"},
        {17, 0, "clock_gettime"},
        {25, 0, "getentropy"},
        {32, 0, "pthread_sigmask"},
        {34, 0,
         "dlerror dlopen dlsym pthread_create pthread_getspecific pthread_join pthread_key_create pthread_key_delete "
         "pthread_setspecific"}}},
      {"libm.so.6",
       {{2, 5,
         "acos acosf acosh acoshf asin asinf asinh asinhf atan atan2 atan2f atanf atanh atanhf cos cosf cosh coshf erf "
         "erff expm1 expm1f fmod fmodf log1p log1pf sin sinf sinh sinhf tan tanf tanh"},
        {27, 0, "powf"},
        {29, 0, "exp log pow"}}},
  };
  return kLibraries;
}

std::string version_name(const Symbols& symbols, Architecture architecture) {
  if (architecture == Architecture::aarch64) return fmt::format("GLIBC_2.{}", std::max(symbols.minor, 17));
  return fmt::format("GLIBC_2.{}{}", symbols.minor, symbols.patch ? fmt::format(".{}", symbols.patch) : "");
}

std::map<std::string, std::string> link_stubs(Architecture architecture) {
  TemporaryFiles files;
  std::map<std::string, std::string> stubs;
  for (const auto& [library, groups] : libraries()) {
    Section code{".text", Section::Kind::code, 4, 0, {}, [](AtomicFile&) {}};
    std::map<std::string, std::string> by_version;
    for (const Symbols& symbols : groups) {
      for (const std::string& name : split(symbols.names, ' ')) {
        code.symbols.push_back(name);
        by_version[version_name(symbols, architecture)] += name + "; ";
      }
    }
    std::string script;
    for (const auto& [version, names] : by_version) script += fmt::format("{} {{ {}}};\n", version, names);
    const std::string object = files.path(library + ".o");
    write_elf_object(object, architecture, {code});
    const std::string versions = files.write(library + ".map", script);
    const Buffer stub =
        map_file(run_linker(files, library, {"-shared", "-soname", library, "--version-script", versions, object}));
    stubs[library].assign(reinterpret_cast<const char*>(stub.data()), stub.size());
  }
  return stubs;
}

template <Architecture kArchitecture>
const std::map<std::string, std::string>& stubs_for() {
  static const auto& stubs = *new auto(link_stubs(kArchitecture));  // Never destroyed: a thread may outlive `main`.
  return stubs;
}

}  // namespace

std::vector<std::string> make_system_stubs(TemporaryFiles& files, Architecture architecture) {
  const ForkDelay delay;
  const auto& stubs =
      architecture == Architecture::x86_64 ? stubs_for<Architecture::x86_64>() : stubs_for<Architecture::aarch64>();
  std::vector<std::string> paths;
  paths.reserve(stubs.size());
  for (const auto& [library, contents] : stubs) paths.push_back(files.write(library, contents));
  return paths;
}

}  // namespace planish::codegen
