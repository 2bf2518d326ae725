// What LLVM's archives call, and a wheel does without.
#include <llvm/Passes/PassPlugin.h>
#include <sys/random.h>

#include <cstdint>

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)

/// Polly is a package of its own, and only link-time optimisation would use it.
llvm::PassPluginLibraryInfo getPollyPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "none", "", [](llvm::PassBuilder& /*builder*/) {}};
}

/// For the names of temporary files. glibc has it only since 2.36.
extern "C" std::uint32_t arc4random() noexcept {
  std::uint32_t bits = 0;
  while (getrandom(&bits, sizeof bits, 0) < 0 && errno == EINTR) {
  }
  return bits;
}

// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)
