// libOpenCL.so.1. It passes each call to the real one, but grants no more than OpenCL 1.2 promises.
#include <dlfcn.h>

#include <map>

#include "stand_ins/device.h"

using stand_in::require;

namespace {

/// Every argument of OpenCL's is an integer or a pointer, and none of these functions has more than nine.
using Word = std::int64_t;

// From Khronos's header.
constexpr int kMaxMemAllocSize = 0x1010;
constexpr int kInvalidBufferSize = -61;
constexpr Word kMostArgumentBytes = 1024;

Word call_real(const char* name, const std::array<Word, 9>& words) {
  static void* const kLibrary = dlopen(STAND_IN_OPENCL, RTLD_NOW);
  require(kLibrary != nullptr, "there is no OpenCL loader at " STAND_IN_OPENCL);
  using Function = Word (*)(Word, Word, Word, Word, Word, Word, Word, Word, Word);
  return std::apply(reinterpret_cast<Function>(dlsym(kLibrary, name)), words);
}

template <class T>
T& at(Word address) {
  return *reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

Word largest_buffer() { return stand_in::setting("STAND_IN_LARGEST_BUFFER", Word{1} << 27); }

/// The queue of each buffer's last write, until that queue is finished. A blocking write only frees the host's memory.
std::map<Word, Word> unfinished_writes;
/// The size of each argument of each kernel, and its first word.
std::map<Word, std::map<unsigned, std::pair<Word, Word>>> arguments;

}  // namespace

#define OPENCL(name) extern "C" Word name(Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i)
#define REAL call_real(__func__, {a, b, c, d, e, f, g, h, i})
#define PASSED_ON(name) \
  OPENCL(name) { return REAL; }

// NOLINTBEGIN(misc-use-internal-linkage): the runtime finds them by name.

OPENCL(clGetDeviceInfo) {
  const Word result = REAL;
  if (static_cast<int>(b) == kMaxMemAllocSize && d) at<Word>(d) = largest_buffer();
  return result;
}

OPENCL(clCreateBuffer) {
  if (c <= largest_buffer()) return REAL;
  at<int>(e) = kInvalidBufferSize;
  return 0;
}

OPENCL(clEnqueueWriteBuffer) {
  const auto held = stand_in::lock();
  unfinished_writes[b] = a;
  return REAL;
}

OPENCL(clFinish) {
  const auto held = stand_in::lock();
  std::erase_if(unfinished_writes, [&](const auto& write) { return write.second == a; });
  return REAL;
}

OPENCL(clSetKernelArg) {
  const auto held = stand_in::lock();
  arguments[a][b] = {c, c == sizeof(Word) ? at<Word>(d) : 0};
  return REAL;
}

OPENCL(clEnqueueNDRangeKernel) {
  const auto held = stand_in::lock();
  Word bytes = 0;
  for (const auto& [number, argument] : arguments[b]) {
    bytes += argument.first;
    const auto write = unfinished_writes.find(argument.second);
    require(write == unfinished_writes.end() || write->second == a, "another queue may still be writing a buffer");
  }
  require(bytes <= kMostArgumentBytes, fmt::format("a kernel takes {} bytes of arguments", bytes));
  return REAL;
}

OPENCL(clReleaseKernel) {
  const auto held = stand_in::lock();
  arguments.erase(a);
  return REAL;
}

// clang-format off
PASSED_ON(clGetPlatformIDs) PASSED_ON(clGetDeviceIDs)
PASSED_ON(clCreateContext) PASSED_ON(clRetainContext) PASSED_ON(clReleaseContext)
PASSED_ON(clCreateCommandQueue) PASSED_ON(clGetCommandQueueInfo) PASSED_ON(clReleaseCommandQueue)
PASSED_ON(clGetMemObjectInfo) PASSED_ON(clReleaseMemObject)
PASSED_ON(clEnqueueReadBuffer) PASSED_ON(clEnqueueCopyBuffer) PASSED_ON(clEnqueueFillBuffer)
PASSED_ON(clCreateProgramWithSource) PASSED_ON(clBuildProgram) PASSED_ON(clGetProgramBuildInfo)
PASSED_ON(clReleaseProgram) PASSED_ON(clCreateKernel) PASSED_ON(clGetKernelWorkGroupInfo)
    // clang-format on

    // NOLINTEND(misc-use-internal-linkage)
