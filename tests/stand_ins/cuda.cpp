// libcuda.so.1, against NVIDIA's own header. A CPU cannot run the image that it is given, so it runs the source that
// the compiler last dumped, which must have the same kernels.
#include <elf.h>

#include <cstring>
#include <fstream>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <sstream>
#include <utility>

#include "stand_ins/cuda_stream.h"

using stand_in::count;
using stand_in::enter_cuda;
using stand_in::require;

struct CUctx_st {
  int references = 0;
};
struct CUfunc_st {
  stand_in::Program::Kernel kernel;
  std::vector<bool> is_pointer;
  int most_threads;
  int architecture;               ///< Of its image.
  std::vector<bool> is_constant;  ///< True for a parameter that is read through the cache for unchanging data.
  int most_dynamic_shared = 48 * 1024;
};
struct CUmod_st {
  std::string image;
  int architecture;
  std::string source;
  stand_in::Program program{
      source, "cuda.inc",
      fmt::format("-D__CUDA_ARCH__={}0 {}", architecture,
                  image.find(" sm_90a") == std::string::npos ? "" : "-D__CUDA_ARCH_FEAT_SM90_ALL")};
  std::map<std::string, CUfunc_st> functions;
};
struct CUevent_st {
  CUstream stream;
  bool has_timing;
  /// Empty until the stream gets to the event. The device's clock counts the kernels that it has run.
  std::shared_ptr<std::optional<int>> time;
};
struct CUgraph_st : CUstream_st {};
struct CUgraphExec_st : CUstream_st {};

namespace {

CUctx_st primary;
CUctx_st of_another_device;
thread_local std::vector<CUcontext> current;
CUstream_st legacy;
/// The size of each block of pinned memory.
std::map<char*, std::size_t, std::greater<>> pinned;
int num_captures = 0;
int num_kernels_run = 0;

void finish(CUstream stream) {
  if (stream->waits_for_legacy) finish(&legacy);
  for (const auto& work : std::exchange(stream->work, {})) work();
}

/// Another thread waits for the whole device during each of the first STAND_IN_BROKEN_CAPTURES captures.
bool is_capture_broken(CUstream stream) {
  if (stream->is_capturing && num_captures <= stand_in::setting("STAND_IN_BROKEN_CAPTURES", 0))
    stream->is_invalidated = !stream->work.empty();
  return stream->is_invalidated;
}

/// The start and the size of the pinned block or the allocation that holds `address`, or null.
std::pair<char*, std::size_t> range_of(char* address) {
  if (char* start = stand_in::owner_of(address, 1)) return {start, stand_in::size_of_allocation(start)};
  const auto block = pinned.lower_bound(address);
  if (block == pinned.end() || address >= block->first + block->second) return {};
  return *block;
}

void* pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }  // NOLINT(performance-no-int-to-ptr)

template <class T>
CUresult make(const char* kind, T** made, T value = {}) {
  count(kind, 1);
  *made = new T(std::move(value));
  return CUDA_SUCCESS;
}

template <class T>
CUresult destroy(const char* kind, T* object) {
  count(kind, -1);
  delete object;
  return CUDA_SUCCESS;
}

CUresult copy(void* to, const void* from, std::size_t bytes, bool to_device, bool from_device, CUstream stream) {
  require(bytes > 0 && (stand_in::owner_of(to, bytes) != nullptr) == to_device &&
              (stand_in::owner_of(from, bytes) != nullptr) == from_device,
          "a copy leaves its allocation, or goes the wrong way");
  require(!stream->is_capturing || (to_device && from_device), "a graph would hold the host's memory");
  stream->work.emplace_back([=] { stand_in::with_memory([&] { std::memcpy(to, from, bytes); }); });
  return CUDA_SUCCESS;
}

int device_architecture() { return static_cast<int>(stand_in::setting("STAND_IN_ARCHITECTURE", 90)); }

/// What a block may ask for, from the programming guide's table of compute capabilities.
/// The driver's own, in each block.
constexpr int kReservedShared = 1024;

int most_shared_bytes() {
  const int architecture = device_architecture();
  if (architecture < 80) return (architecture == 75 ? 64 : 48) * 1024;
  if (architecture == 80 || architecture == 87) return 163 * 1024;
  return (architecture >= 90 && architecture < 120 ? 227 : 99) * 1024;
}

/// The image's bytes and its architecture.
std::pair<std::string, int> read_image(const void* image) {
  const auto* header = static_cast<const Elf64_Ehdr*>(image);
  if (std::memcmp(image, ELFMAG, SELFMAG) != 0) {
    const std::string text = static_cast<const char*>(image);
    constexpr std::string_view kTarget = "\n.target sm_";
    require(text.find(kTarget) != std::string::npos, "the image is neither a cubin nor PTX");
    stand_in::log("image ptx");
    return {text, std::stoi(text.substr(text.find(kTarget) + kTarget.size(), 4))};
  }
  require(header->e_machine == EM_CUDA && reinterpret_cast<std::uintptr_t>(image) % 8 == 0,
          "the cubin is foreign or misaligned");
  constexpr int kNewerAbi = 8;
  const auto architecture =
      static_cast<int>(header->e_flags >> (header->e_ident[EI_ABIVERSION] >= kNewerAbi ? 8 : 0) & 0xff);
  stand_in::log(fmt::format("image sm_{}", architecture));
  return {{static_cast<const char*>(image), header->e_shoff}, architecture};
}

}  // namespace

std::unique_lock<std::recursive_mutex> stand_in::enter_cuda(const char* function) {
  std::unique_lock held = lock();
  log(function);
  require(!current.empty() && primary.references > 0, fmt::format("{} needs a current context", function));
  return held;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuInit(unsigned flags) {
  require(flags == 0, "cuInit takes no flags");
  return stand_in::setting("STAND_IN_DEVICES", 1) > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

// NVRTC asks a driver that it finds for these two, to share its cache. It does without when the first fails.
CUresult cuGetExportTable(const void** /*table*/, const CUuuid* /*id*/) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuDriverGetVersion(int* version) {
  *version = static_cast<int>(stand_in::setting("STAND_IN_DRIVER_VERSION", CUDA_VERSION));
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult /*error*/, const char** text) {
  *text = "as the stand-in was told to";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* number) {
  *number = 1;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  require(ordinal == 0, "there is one device");
  *device = 0;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int length, CUdevice /*device*/) {
  std::snprintf(name, length, "Stand-in");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = device_architecture() / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = device_architecture() % 10; break;
    // With one, no launch asks for more shared memory than it uses, so every overrun shows.
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = stand_in::setting("STAND_IN_MULTIPROCESSORS", 1); break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
      *value = most_shared_bytes() + kReservedShared;
      break;
    default: stand_in::fail("an unexpected attribute");
  }
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice /*device*/) {
  *bytes = std::size_t{1} << 32;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice /*device*/) {
  const auto held = stand_in::lock();
  ++primary.references;
  count("contexts", 1);
  *context = &primary;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice /*device*/) {
  const auto held = stand_in::lock();
  --primary.references;
  count("contexts", -1);
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  const auto held = stand_in::lock();
  require(context == &primary || context == &of_another_device, "an unknown context");
  count("pushes", 1);
  current.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  const auto held = stand_in::lock();
  count("pushes", -1);
  *context = current.back();
  current.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  const auto held = enter_cuda(__func__);
  *device = current.back() == &primary ? 0 : 1;
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream /*stream*/, CUcontext* context) {
  const auto held = enter_cuda(__func__);
  *context = stand_in::setting("STAND_IN_STREAM_DEVICE", 0) == 0 ? &primary : &of_another_device;
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  const auto held = enter_cuda(__func__);
  require(flags == CU_STREAM_DEFAULT || flags == CU_STREAM_NON_BLOCKING, "unknown flags for a stream");
  return make("streams", stream, CUstream_st{.waits_for_legacy = flags == CU_STREAM_DEFAULT});
}

CUresult cuStreamDestroy(CUstream stream) {
  const auto held = enter_cuda(__func__);
  require(stream->work.empty(), "nobody waited for a stream");
  return destroy("streams", stream);
}

CUresult cuStreamSynchronize(CUstream stream) {
  const auto held = enter_cuda(__func__);
  require(!stream->is_capturing, "waiting for a stream that is captured");
  finish(stream);
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  const auto held = enter_cuda(__func__);
  return make("events", event, CUevent_st{.has_timing = (flags & CU_EVENT_DISABLE_TIMING) == 0});
}

CUresult cuEventDestroy(CUevent event) {
  const auto held = enter_cuda(__func__);
  return destroy("events", event);
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  const auto held = enter_cuda(__func__);
  event->stream = stream;
  event->time = std::make_shared<std::optional<int>>();
  if (event->has_timing)
    (stream == CU_STREAM_LEGACY ? &legacy : stream)->work.emplace_back([time = event->time] {
      *time = num_kernels_run;
    });
  return CUDA_SUCCESS;
}

// The header of CUDA 13 gives this name to a second version, which the drivers of CUDA 12 do not all have.
#undef cuEventElapsedTime
/// Each kernel takes a millisecond.
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent first, CUevent second) {
  const auto held = enter_cuda(__func__);
  if (!first->has_timing || !second->has_timing || !first->time || !second->time) return CUDA_ERROR_INVALID_HANDLE;
  const std::optional<int> start = *first->time;
  const std::optional<int> end = *second->time;
  if (!start || !end) return CUDA_ERROR_NOT_READY;
  *milliseconds = static_cast<float>(*end - *start);
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  const auto held = enter_cuda(__func__);
  (stream == CU_STREAM_LEGACY ? &legacy : stream)->work.emplace_back([other = event->stream] { finish(other); });
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  const auto held = enter_cuda(__func__);
  *address = reinterpret_cast<CUdeviceptr>(stand_in::allocate(bytes));
  return *address ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFree(CUdeviceptr address) {
  const auto held = enter_cuda(__func__);
  stand_in::release(pointer(address));
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned flags) {
  const auto held = enter_cuda(__func__);
  require(flags == 0 && bytes > 0, "unexpected arguments for pinned memory");
  stand_in::log(fmt::format("pinned {}", bytes));
  count("pinned blocks", 1);
  *memory = std::memset(new char[bytes], 0xff, bytes);
  pinned[static_cast<char*>(*memory)] = bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void* memory) {
  const auto held = enter_cuda(__func__);
  require(pinned.erase(static_cast<char*>(memory)) == 1, "freeing what was not pinned");
  count("pinned blocks", -1);
  delete[] static_cast<char*>(memory);
  return CUDA_SUCCESS;
}

// An unknown address is no error here: its attributes are zero.
// NOLINTNEXTLINE(readability-non-const-parameter): the header declares it so.
CUresult cuPointerGetAttributes(unsigned number, CUpointer_attribute* attributes, void** values, CUdeviceptr address) {
  const auto held = enter_cuda(__func__);
  const auto [start, bytes] = range_of(static_cast<char*>(pointer(address)));
  const unsigned type = pinned.contains(start) ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  for (unsigned i = 0; i < number; ++i) {
    switch (attributes[i]) {
      case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: *static_cast<unsigned*>(values[i]) = start ? type : 0; break;
      case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *static_cast<int*>(values[i]) = 0; break;
      case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: *static_cast<void**>(values[i]) = start; break;
      case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *static_cast<std::size_t*>(values[i]) = bytes; break;
      default: stand_in::fail("an unexpected attribute");
    }
  }
  return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t bytes, CUstream stream) {
  const auto held = enter_cuda(__func__);
  require(stand_in::owner_of(pointer(to), bytes), "a fill leaves its allocation");
  stream->work.emplace_back([=] { stand_in::with_memory([&] { std::memset(pointer(to), byte, bytes); }); });
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  const auto held = enter_cuda(__func__);
  return copy(pointer(to), from, bytes, true, false, stream);
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  const auto held = enter_cuda(__func__);
  return copy(to, pointer(from), bytes, false, true, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  const auto held = enter_cuda(__func__);
  return copy(pointer(to), pointer(from), bytes, true, true, stream);
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  const auto held = enter_cuda(__func__);
  const char* folder = std::getenv("PLANISH_DUMP");
  require(folder, "PLANISH_DUMP must be set");
  std::ostringstream source;
  source << std::ifstream(std::string(folder) + "/kernels.cu").rdbuf();
  const auto [bytes, architecture] = read_image(image);
  constexpr int kOrin = 87;
  // Binary compatibility does not extend to Tegra.
  if (device_architecture() == kOrin && bytes.starts_with(ELFMAG) && architecture != kOrin)
    return CUDA_ERROR_NO_BINARY_FOR_GPU;
  return make("modules", module, CUmod_st{bytes, architecture, source.str()});
}

CUresult cuModuleUnload(CUmodule module) {
  const auto held = enter_cuda(__func__);
  return destroy("modules", module);
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  const auto held = enter_cuda(__func__);
  if (module->image.find(name) == std::string::npos || !module->program.find(name)) return CUDA_ERROR_NOT_FOUND;
  const std::string& source = module->source;
  const std::size_t place = source.find(fmt::format(" {}(", name));
  *function = &(module->functions[name] = {module->program.find(name), {}, 1024, module->architecture});
  if (source[place - 1] == ')') (*function)->most_threads = std::stoi(source.substr(source.rfind('(', place) + 1, 4));
  std::istringstream parameters(source.substr(place, source.find(')', place) - place));
  for (std::string parameter; std::getline(parameters, parameter, ',');) {
    (*function)->is_pointer.push_back(parameter.find('*') != std::string::npos);
    (*function)->is_constant.push_back(parameter.find("const ") != std::string::npos &&
                                       parameter.find("__restrict__") != std::string::npos);
  }
  return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  const bool is_threads = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK;
  require(is_threads || attribute == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, "an unexpected attribute");
  *value = is_threads ? function->most_threads : 0;
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  const auto held = enter_cuda(__func__);
  require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, "an unexpected attribute");
  if (value > most_shared_bytes()) return CUDA_ERROR_INVALID_VALUE;
  function->most_dynamic_shared = value;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments, void** extra) {
  const auto held = enter_cuda(__func__);
  const stand_in::Size blocks{config->gridDimX, config->gridDimY, config->gridDimZ};
  const stand_in::Size threads{config->blockDimX, config->blockDimY, config->blockDimZ};
  require(!extra, "unexpected arguments of a launch");
  if (is_capture_broken(config->hStream)) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  require(threads[0] * threads[1] * threads[2] <= static_cast<unsigned>(function->most_threads) && threads[2] <= 64 &&
              blocks[1] < 65536 && blocks[2] < 65536,
          "a launch is too large");
  require(config->sharedMemBytes <= static_cast<unsigned>(function->most_dynamic_shared),
          "a launch asks for more shared memory than cuFuncSetAttribute allowed");
  if (stand_in::setting("STAND_IN_MULTIPROCESSORS", 1) > 1)
    stand_in::log(fmt::format("room for {}",
                              (most_shared_bytes() + kReservedShared) / (config->sharedMemBytes + kReservedShared)));
  stand_in::LaunchExtras extras{config->sharedMemBytes};
  for (const CUlaunchAttribute& attribute : std::span(config->attrs, config->numAttrs)) {
    require(attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, "an unexpected attribute");
    require(function->architecture >= 90, "code for a GPU older than sm_90 cannot wait for the kernel ahead of it");
    extras.overlaps = attribute.value.programmaticStreamSerializationAllowed != 0;
  }
  std::vector<void*> values;
  for (std::size_t i = 0; i < function->is_pointer.size(); ++i) {
    values.push_back(*static_cast<void**>(arguments[i]));
    if (!function->is_pointer[i] || !values[i]) continue;
    require(stand_in::owner_of(values[i], 0), "a kernel gets a pointer to no allocation");
    if (!function->is_constant[i]) extras.busy.push_back(values[i]);
  }
  config->hStream->work.emplace_back([=]() mutable {
    std::vector<void*> places;
    places.reserve(values.size());
    for (void*& value : values) places.push_back(static_cast<void*>(&value));
    ++num_kernels_run;
    // A large model is too slow to emulate, so tests of its calls can leave out the kernels that have more blocks.
    if (blocks[0] <= stand_in::setting("STAND_IN_MOST_BLOCKS", INT32_MAX))
      stand_in::launch(function->kernel, places.data(), blocks, threads, extras);
  });
  return stand_in::setting("STAND_IN_LAUNCHES_FAIL", 0) ? CUDA_ERROR_LAUNCH_FAILED : CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  const auto held = enter_cuda(__func__);
  require(mode == CU_STREAM_CAPTURE_MODE_RELAXED && stream->work.empty(), "an unexpected capture");
  stream->is_capturing = true;
  ++num_captures;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  const auto held = enter_cuda(__func__);
  const bool is_broken = is_capture_broken(stream);
  require(std::exchange(stream->is_capturing, false), "the stream is not captured");
  if (is_broken) {
    *stream = {};
    *graph = nullptr;
    return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  }
  return make("graphs", graph, CUgraph_st{{std::exchange(stream->work, {})}});
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long /*flags*/) {
  const auto held = enter_cuda(__func__);
  return make("graphs", executable, CUgraphExec_st{{graph->work}});
}

CUresult cuGraphDestroy(CUgraph graph) {
  const auto held = enter_cuda(__func__);
  return destroy("graphs", graph);
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  const auto held = enter_cuda(__func__);
  return destroy("graphs", executable);
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  const auto held = enter_cuda(__func__);
  stream->work.insert(stream->work.end(), executable->work.begin(), executable->work.end());
  return CUDA_SUCCESS;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
