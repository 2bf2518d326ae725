#include "compiler/codegen/gpu/nvrtc.h"

#include <dlfcn.h>

#include <array>
#include <climits>
#include <memory>
#include <vector>

#include "base/environment.h"
#include "base/error.h"

namespace planish::codegen {
namespace {

void* open_nvrtc() {
  if (const std::string chosen = environment("PLANISH_NVRTC"); !chosen.empty()) {
    if (void* library = dlopen(chosen.c_str(), RTLD_NOW)) return library;
    throw UserError("PLANISH_NVRTC does not name NVRTC's library: {}", dlerror());
  }
  std::vector<std::string> folders{"", "/usr/local/cuda/lib64/"};
  if (const std::string home = environment("CUDA_HOME"); !home.empty())
    folders.insert(folders.begin(), {home + "/lib64/", home + "/lib/"});
  for (const std::string& folder : folders) {
    for (const char* name : {"libnvrtc.so.13", "libnvrtc.so.12"}) {
      if (void* library = dlopen((folder + name).c_str(), RTLD_NOW)) return library;
    }
  }
  throw UserError(
      "compiling for CUDA needs NVRTC 12 or 13; install the CUDA toolkit and set CUDA_HOME, or set PLANISH_NVRTC to "
      "the libnvrtc.so of the Python package nvidia-cuda-nvrtc");
}

/// NVRTC opens its builtins by name alone, which fails in a folder that the dynamic linker does not search. If they
/// are not beside it either, NVRTC says so when it compiles.
void* with_builtins(void* library) {
  const auto version = reinterpret_cast<int (*)(int*, int*)>(dlsym(library, "nvrtcVersion"));
  std::array<char, PATH_MAX> folder{};
  int major = 0;
  int minor = 0;
  if (version && version(&major, &minor) == 0 && dlinfo(library, RTLD_DI_ORIGIN, folder.data()) == 0)
    dlopen(fmt::format("{}/libnvrtc-builtins.so.{}.{}", folder.data(), major, minor).c_str(), RTLD_NOW);
  return library;
}

template <class... Arguments>
int call(const char* name, Arguments... arguments) {
  static void* const kLibrary = with_builtins(open_nvrtc());
  void* function = dlsym(kLibrary, name);
  if (!function) throw UserError("the installed NVRTC lacks {}; it must be version 12 or 13", name);
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

std::string result_of(void* program, const std::string& kind) {
  std::size_t size = 0;
  PLANISH_CHECK(call(("nvrtcGet" + kind + "Size").c_str(), program, &size) == 0);
  std::string bytes(size, '\0');
  PLANISH_CHECK(call(("nvrtcGet" + kind).c_str(), program, bytes.data()) == 0);
  return bytes;
}

std::string text_of(void* program, const std::string& kind) {
  const std::string bytes = result_of(program, kind);
  return bytes.substr(0, bytes.find('\0'));
}

}  // namespace

std::string nvrtc_version() {
  int major = 0;
  int minor = 0;
  call("nvrtcVersion", &major, &minor);
  return fmt::format("{}.{}", major, minor);
}

CudaCode compile_cuda(const std::string& source, const std::string& architecture) {
  constexpr int kCompilationFailed = 6;
  void* program = nullptr;
  PLANISH_CHECK(call("nvrtcCreateProgram", &program, source.c_str(), "kernels.cu", 0, nullptr, nullptr) == 0);
  const std::unique_ptr<void*, void (*)(void**)> owner(&program,
                                                       [](void** made) { call("nvrtcDestroyProgram", made); });
  const std::string machine = fmt::format("--gpu-architecture={}", architecture);
  // The source spells out each fused multiply-add that is wanted, so NVRTC must add none.
  const std::array options{machine.c_str(), "--fmad=false", "--disable-warnings"};
  const int status = call("nvrtcCompileProgram", program, static_cast<int>(options.size()), options.data());
  if (status == kCompilationFailed) throw InternalError("NVRTC refused a kernel: {}", text_of(program, "ProgramLog"));
  if (status != 0) {
    throw UserError("NVRTC {} cannot compile for {} (error {}): {}", nvrtc_version(), architecture, status,
                    text_of(program, "ProgramLog"));
  }
  return {result_of(program, "CUBIN"), text_of(program, "PTX")};
}

}  // namespace planish::codegen
