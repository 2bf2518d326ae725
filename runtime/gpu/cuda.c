/* NVIDIA's driver API. It works in each device's primary context, as CUDA's runtime and PyTorch do. */
#include "runtime/gpu/driver.h"
#include "runtime/gpu/loading.h"

/* CUlaunchAttribute, for those whose value is an int. */
typedef struct {
  int id;
  _Alignas(8) int value;
  char rest[60];
} cuda_launch_attribute;

/* CUlaunchConfig */
typedef struct {
  unsigned blocks[3];
  unsigned threads[3];
  unsigned shared_bytes;
  void* stream;
  const cuda_launch_attribute* attributes;
  unsigned num_attributes;
} cuda_launch_config;

typedef struct {
  void* handle;
  int64_t architecture; /* Of the image that was loaded. */
} cuda_module;

#define CUDA_FUNCTIONS(F)                                                    \
  F(int, cuInit, unsigned)                                                   \
  F(int, cuDriverGetVersion, int*)                                           \
  F(int, cuGetErrorString, int, const char**)                                \
  F(int, cuDeviceGetCount, int*)                                             \
  F(int, cuDeviceGet, int*, int)                                             \
  F(int, cuDeviceGetName, char*, int, int)                                   \
  F(int, cuDeviceGetAttribute, int*, int, int)                               \
  F(int, cuDeviceTotalMem_v2, size_t*, int)                                  \
  F(int, cuDevicePrimaryCtxRetain, void**, int)                              \
  F(int, cuDevicePrimaryCtxRelease_v2, int)                                  \
  F(int, cuCtxPushCurrent_v2, void*)                                         \
  F(int, cuCtxPopCurrent_v2, void**)                                         \
  F(int, cuCtxGetDevice, int*)                                               \
  F(int, cuStreamGetCtx, void*, void**)                                      \
  F(int, cuStreamCreate, void**, unsigned)                                   \
  F(int, cuStreamDestroy_v2, void*)                                          \
  F(int, cuStreamSynchronize, void*)                                         \
  F(int, cuMemAlloc_v2, void**, size_t)                                      \
  F(int, cuMemFree_v2, void*)                                                \
  F(int, cuMemHostAlloc, void**, size_t, unsigned)                           \
  F(int, cuMemFreeHost, void*)                                               \
  F(int, cuMemsetD8Async, void*, unsigned char, size_t, void*)               \
  F(int, cuPointerGetAttributes, unsigned, int*, void**, const void*)        \
  F(int, cuMemcpyHtoDAsync_v2, void*, const void*, size_t, void*)            \
  F(int, cuMemcpyDtoHAsync_v2, void*, void*, size_t, void*)                  \
  F(int, cuMemcpyDtoDAsync_v2, void*, void*, size_t, void*)                  \
  F(int, cuModuleLoadData, void**, const void*)                              \
  F(int, cuModuleUnload, void*)                                              \
  F(int, cuModuleGetFunction, void**, void*, const char*)                    \
  F(int, cuFuncGetAttribute, int*, int, void*)                               \
  F(int, cuFuncSetAttribute, void*, int, int)                                \
  F(int, cuLaunchKernelEx, const cuda_launch_config*, void*, void**, void**) \
  F(int, cuEventCreate, void**, unsigned)                                    \
  F(int, cuEventRecord, void*, void*)                                        \
  F(int, cuEventElapsedTime, float*, void*, void*)                           \
  F(int, cuEventDestroy_v2, void*)                                           \
  F(int, cuStreamBeginCapture_v2, void*, int)                                \
  F(int, cuStreamEndCapture, void*, void**)                                  \
  F(int, cuGraphInstantiateWithFlags, void**, void*, unsigned long long)     \
  F(int, cuGraphDestroy, void*)                                              \
  F(int, cuGraphLaunch, void*, void*)                                        \
  F(int, cuGraphExecDestroy, void*)

static struct {
  CUDA_FUNCTIONS(PLANISH_MEMBER)
} cuda;

enum { kCudaOutOfMemory = 2, kCudaNoDevice = 100, kCudaMajorVersion = 75, kCudaMinorVersion = 76 };
enum { kCudaMultiprocessors = 16, kCudaSharedOfMultiprocessor = 81, kCudaStaticShared = 1 };
enum { kCudaMostThreads = 0, kCudaNonBlocking = 1, kCudaRelaxedCapture = 2 };
enum { kCudaMostDynamicShared = 8, kCudaProgrammaticSerialization = 6, kCudaHopper = 90 };
enum { kCudaMemoryType = 2, kCudaOwnerOfPointer = 9, kCudaRangeStart = 11, kCudaRangeSize = 12, kCudaHostMemory = 1 };
enum { kCudaNoBinaryForGpu = 209, kCudaCaptureInvalidated = 901 };

static planish_status cuda_status(int result, const char* function) {
  if (result == 0) return PLANISH_OK;
  const char* text = NULL;
  cuda.cuGetErrorString(result, &text);
  return planish_rt_fail(result == kCudaOutOfMemory ? PLANISH_OUT_OF_MEMORY : PLANISH_DEVICE_ERROR,
                         "CUDA failed in %s: %s (error %d)", function, text ? text : "unknown", result);
}
#define CUDA(function, ...) cuda_status(cuda.function(__VA_ARGS__), #function)

static int cuda_device(const planish_queue* queue) {
  int device = 0;
  cuda.cuDeviceGet(&device, queue->id);
  return device;
}

static void* cuda_address(planish_place place) { return place.buffer ? (char*)place.buffer + place.offset : NULL; }
static void* cuda_stream(const planish_queue* queue) { return queue->recording ? queue->recording : queue->stream; }

static planish_status cuda_count(int32_t* count) {
  PLANISH_TRY(planish_rt_load_driver("libcuda.so.1", "there is no CUDA driver; install NVIDIA's",
                                     CUDA_FUNCTIONS(PLANISH_NAME), &cuda));
  const int started = cuda.cuInit(0);
  *count = 0;
  if (started != kCudaNoDevice && cuda_status(started, "cuInit") != PLANISH_OK) return PLANISH_UNSUPPORTED_DEVICE;
  if (started == 0) PLANISH_TRY(CUDA(cuDeviceGetCount, count));
  if (*count > 0) return PLANISH_OK;
  return planish_rt_fail(PLANISH_UNSUPPORTED_DEVICE, "CUDA's driver finds no device; check CUDA_VISIBLE_DEVICES");
}

static planish_status cuda_describe(int32_t id, planish_device_facts* facts) {
  int device = 0;
  size_t bytes = 0;
  PLANISH_TRY(CUDA(cuDeviceGet, &device, id));
  PLANISH_TRY(CUDA(cuDeviceTotalMem_v2, &bytes, device));
  facts->memory_bytes = bytes;
  return CUDA(cuDeviceGetName, facts->name, sizeof facts->name, device);
}

static void cuda_enter(planish_queue* queue) { cuda.cuCtxPushCurrent_v2(queue->context); }
static void cuda_leave(planish_queue* queue) { cuda.cuCtxPopCurrent_v2(&queue->scope); }

static planish_status cuda_check_callers_stream(const planish_queue* queue) {
  void* context = NULL;
  int device = 0;
  PLANISH_TRY(CUDA(cuStreamGetCtx, queue->stream, &context));
  PLANISH_TRY(CUDA(cuCtxPushCurrent_v2, context));
  const planish_status status = CUDA(cuCtxGetDevice, &device);
  cuda.cuCtxPopCurrent_v2(&context);
  if (status != PLANISH_OK || device == cuda_device(queue)) return status;
  return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "the stream is not on cuda:%d; set `device` to its own", queue->id);
}

static planish_status cuda_open(planish_queue* queue) {
  PLANISH_TRY(CUDA(cuDevicePrimaryCtxRetain, &queue->context, cuda_device(queue)));
  cuda_enter(queue);
  /* A new stream waits for the legacy default one, on which other libraries finish the arrays that they hand over. */
  const planish_status status =
      queue->owns_stream ? CUDA(cuStreamCreate, &queue->stream, 0) : cuda_check_callers_stream(queue);
  cuda_leave(queue);
  if (status != PLANISH_OK) cuda.cuDevicePrimaryCtxRelease_v2(cuda_device(queue));
  return status;
}

static void cuda_close(planish_queue* queue) {
  cuda_enter(queue);
  if (queue->owns_stream) cuda.cuStreamDestroy_v2(queue->stream);
  cuda_leave(queue);
  cuda.cuDevicePrimaryCtxRelease_v2(cuda_device(queue));
}

static planish_status cuda_allocate(planish_queue* queue, size_t bytes, void** buffer) {
  (void)queue;
  return CUDA(cuMemAlloc_v2, buffer, bytes);
}

static void cuda_release(planish_queue* queue, void* buffer) {
  cuda.cuStreamSynchronize(queue->stream);
  cuda.cuMemFree_v2(buffer);
}

static planish_status cuda_allocate_pinned(planish_queue* queue, size_t bytes, void** memory) {
  (void)queue;
  return CUDA(cuMemHostAlloc, memory, bytes, 0);
}

static void cuda_release_pinned(planish_queue* queue, void* memory) {
  cuda.cuStreamSynchronize(queue->stream);
  cuda.cuMemFreeHost(memory);
}

/* What CUDA knows of an address. */
typedef struct {
  unsigned type; /* 0 if it knows nothing. */
  int device;
  /* The range of addresses that was reserved. cuMemGetAddressRange would give only one of the pieces that an
   * allocator like PyTorch's maps into it. */
  uintptr_t start;
  size_t bytes;
} cuda_range;

static cuda_range cuda_range_of(const void* address) {
  cuda_range range = {0};
  int attributes[] = {kCudaMemoryType, kCudaOwnerOfPointer, kCudaRangeStart, kCudaRangeSize};
  void* values[] = {&range.type, &range.device, &range.start, &range.bytes};
  return cuda.cuPointerGetAttributes(4, attributes, values, address) == 0 ? range : (cuda_range){0};
}

static bool cuda_is_pinned(planish_queue* queue, const void* memory) {
  (void)queue;
  return cuda_range_of(memory).type == kCudaHostMemory;
}

static const char* cuda_inspect(planish_queue* queue, planish_place place, size_t bytes) {
  const cuda_range range = cuda_range_of(cuda_address(place));
  if (range.type == 0) return "is not in CUDA's memory; copy it to the device";
  if (range.device != queue->id) return "is in the memory of another CUDA device";
  const size_t room = range.start + range.bytes - (uintptr_t)cuda_address(place);
  return bytes <= room ? NULL : "is larger than its buffer";
}

static planish_status cuda_wait(planish_queue* queue) { return CUDA(cuStreamSynchronize, queue->stream); }

static planish_status cuda_start_write(planish_queue* queue, planish_place to, const void* from, size_t bytes) {
  return CUDA(cuMemcpyHtoDAsync_v2, cuda_address(to), from, bytes, queue->stream);
}

static planish_status cuda_start_read(planish_queue* queue, void* to, planish_place from, size_t bytes) {
  return CUDA(cuMemcpyDtoHAsync_v2, to, cuda_address(from), bytes, queue->stream);
}

static planish_status cuda_start_clear(planish_queue* queue, planish_place place, size_t bytes) {
  return CUDA(cuMemsetD8Async, cuda_address(place), 0, bytes, queue->stream);
}

static planish_status cuda_write(planish_queue* queue, planish_place to, const void* from, size_t bytes) {
  PLANISH_TRY(cuda_start_write(queue, to, from, bytes));
  return cuda_wait(queue);
}

static planish_status cuda_read(planish_queue* queue, void* to, planish_place from, size_t bytes) {
  PLANISH_TRY(cuda_start_read(queue, to, from, bytes));
  return cuda_wait(queue);
}

static planish_status cuda_copy(planish_queue* queue, planish_place to, planish_place from, size_t bytes) {
  return CUDA(cuMemcpyDtoDAsync_v2, cuda_address(to), cuda_address(from), bytes, cuda_stream(queue));
}

/* Machine code runs on its own major version, from its minor version on. The driver compiles PTX for any newer GPU. */
static planish_status cuda_load(planish_queue* queue, const planish_device_code* code, void** module) {
  int major = 0;
  int minor = 0;
  PLANISH_TRY(CUDA(cuDeviceGetAttribute, &major, kCudaMajorVersion, cuda_device(queue)));
  PLANISH_TRY(CUDA(cuDeviceGetAttribute, &minor, kCudaMinorVersion, cuda_device(queue)));
  const int64_t own = 10 * major + minor;
  if (own < code->images[0].architecture) {
    return planish_rt_fail(PLANISH_UNSUPPORTED_DEVICE,
                           "cuda:%d is sm_%ld, and the model needs sm_%ld or newer; compile it for cuda-sm_%ld",
                           queue->id, own, code->images[0].architecture, own);
  }
  const planish_image* const ptx = &code->images[code->num_images - 1];
  const planish_image* chosen = ptx;
  for (int64_t i = 0; i + 1 < code->num_images; ++i) {
    const int64_t architecture = code->images[i].architecture;
    if (architecture / 10 == major && architecture <= own) chosen = &code->images[i];
  }
  cuda_module* loaded = *module = calloc(1, sizeof *loaded);
  if (!loaded) return planish_rt_fail(PLANISH_OUT_OF_MEMORY, "no memory for the session");
  loaded->architecture = chosen->architecture;
  int result = cuda.cuModuleLoadData(&loaded->handle, chosen->bytes);
  /* Tegra's GPUs are the exception: each runs only its own machine code. */
  if (result == kCudaNoBinaryForGpu && chosen != ptx) {
    loaded->architecture = ptx->architecture;
    result = cuda.cuModuleLoadData(&loaded->handle, ptx->bytes);
  }
  const planish_status status = cuda_status(result, "cuModuleLoadData");
  if (status == PLANISH_DEVICE_ERROR) planish_rt_explain("; the driver may be older than the NVRTC that compiled this");
  return status;
}

static void cuda_unload(void* module) {
  cuda_module* loaded = module;
  if (loaded->handle) cuda.cuModuleUnload(loaded->handle);
  free(loaded);
}

/* A kernel that starts early is given whichever multiprocessors have room, so two of its blocks may share one while
 * others end up idle. A block that takes half of the shared memory, and the driver's own kilobyte, keeps the next out.
 */
static planish_status cuda_plan_spreading(planish_queue* queue, planish_kernel* kernel) {
  int multiprocessors = 0;
  int room = 0;
  int declared = 0;
  PLANISH_TRY(CUDA(cuDeviceGetAttribute, &multiprocessors, kCudaMultiprocessors, cuda_device(queue)));
  PLANISH_TRY(CUDA(cuDeviceGetAttribute, &room, kCudaSharedOfMultiprocessor, cuda_device(queue)));
  PLANISH_TRY(CUDA(cuFuncGetAttribute, &declared, kCudaStaticShared, kernel->handle));
  if (room / 2 - declared <= kernel->info->shared_bytes) return PLANISH_OK;
  kernel->most_spread_blocks = multiprocessors;
  kernel->spreading_bytes = room / 2 - declared;
  return PLANISH_OK;
}

static planish_status cuda_find(planish_queue* queue, void* module, planish_kernel* kernel) {
  const cuda_module* loaded = module;
  const planish_kernel_info* info = kernel->info;
  if (info->devices == (loaded->architecture == kCudaHopper ? kPlanishOnOthers : kPlanishOnHopper)) return PLANISH_OK;
  int most_threads = 0;
  int version = 0;
  PLANISH_TRY(CUDA(cuModuleGetFunction, &kernel->handle, loaded->handle, info->name));
  /* Graphs can hold a programmatic dependent launch from CUDA 12.3 on. */
  PLANISH_TRY(CUDA(cuDriverGetVersion, &version));
  kernel->overlaps = loaded->architecture >= kCudaHopper && version >= 12030;
  if (kernel->overlaps) PLANISH_TRY(cuda_plan_spreading(queue, kernel));
  const int64_t most_bytes = kernel->spreading_bytes ? kernel->spreading_bytes : info->shared_bytes;
  if (most_bytes > 0) PLANISH_TRY(CUDA(cuFuncSetAttribute, kernel->handle, kCudaMostDynamicShared, (int)most_bytes));
  PLANISH_TRY(CUDA(cuFuncGetAttribute, &most_threads, kCudaMostThreads, kernel->handle));
  kernel->most_threads = most_threads;
  return PLANISH_OK;
}

static void cuda_forget(void* kernel) { (void)kernel; }

static planish_status cuda_launch(planish_queue* queue, const planish_kernel* kernel, const planish_launch* launch) {
  const int64_t* blocks = launch->blocks;
  const int64_t* threads = launch->threads;
  if (blocks[1] > UINT16_MAX || blocks[2] > UINT16_MAX || threads[2] > 64) {
    return planish_rt_fail(PLANISH_INVALID_ARGUMENT,
                           "CUDA allows 65535 on blockIdx.y and z, and 64 on threadIdx.z, but the kernel asks for %ld, "
                           "%ld and %ld; bind the long loop to x",
                           blocks[1], blocks[2], threads[2]);
  }
  void* addresses[kPlanishMostArguments];
  void* arguments[kPlanishMostArguments];
  int64_t count = 0;
  for (; count < kernel->info->num_buffers; ++count) {
    addresses[count] = cuda_address(launch->buffers[count]);
    arguments[count] = (void*)&addresses[count];
  }
  for (int64_t i = 0; i < kernel->info->num_numbers; ++i) arguments[count++] = (void*)&launch->numbers[i];
  static const cuda_launch_attribute kOverlaps = {.id = kCudaProgrammaticSerialization, .value = 1};
  const int64_t num_blocks = blocks[0] * blocks[1] * blocks[2];
  const bool spreads = num_blocks > 1 && num_blocks <= kernel->most_spread_blocks;
  const cuda_launch_config config = {{blocks[0], blocks[1], blocks[2]},
                                     {threads[0], threads[1], threads[2]},
                                     spreads ? kernel->spreading_bytes : kernel->info->shared_bytes,
                                     cuda_stream(queue),
                                     &kOverlaps,
                                     kernel->overlaps};
  return CUDA(cuLaunchKernelEx, &config, kernel->handle, arguments, NULL);
}

/* On a stream of its own, since capturing one that waits for the default stream would fail other threads' calls. */
static planish_status cuda_begin_capture(planish_queue* queue) {
  void* stream = NULL;
  PLANISH_TRY(CUDA(cuStreamCreate, &stream, kCudaNonBlocking));
  const planish_status status = CUDA(cuStreamBeginCapture_v2, stream, kCudaRelaxedCapture);
  if (status == PLANISH_OK) {
    queue->recording = stream;
  } else {
    cuda.cuStreamDestroy_v2(stream);
  }
  return status;
}

static planish_status cuda_end_capture(planish_queue* queue, void** graph) {
  void* recorded = NULL;
  const int ended = cuda.cuStreamEndCapture(queue->recording, &recorded);
  cuda.cuStreamDestroy_v2(queue->recording);
  queue->recording = NULL;
  *graph = NULL;
  if (ended == kCudaCaptureInvalidated) return PLANISH_OK;
  planish_status status = cuda_status(ended, "cuStreamEndCapture");
  if (status == PLANISH_OK) status = CUDA(cuGraphInstantiateWithFlags, graph, recorded, 0);
  if (recorded) cuda.cuGraphDestroy(recorded);
  return status;
}

static planish_status cuda_replay(planish_queue* queue, void* graph) {
  return CUDA(cuGraphLaunch, graph, queue->stream);
}

static void cuda_drop_graph(void* graph) { cuda.cuGraphExecDestroy(graph); }

static planish_status cuda_record_event(planish_queue* queue, void** event) {
  if (!*event) PLANISH_TRY(CUDA(cuEventCreate, event, 0));
  return CUDA(cuEventRecord, *event, queue->stream);
}

static planish_status cuda_seconds_between(void* first, void* second, double* seconds) {
  float milliseconds = 0;
  PLANISH_TRY(CUDA(cuEventElapsedTime, &milliseconds, first, second));
  *seconds = milliseconds * 1e-3;
  return PLANISH_OK;
}

static void cuda_drop_event(void* event) { cuda.cuEventDestroy_v2(event); }

const planish_driver planish_rt_cuda_driver = {
    .name = "cuda",
    .type = PLANISH_CUDA,
    .has_addresses = true,
    .count = cuda_count,
    .describe = cuda_describe,
    .open = cuda_open,
    .close = cuda_close,
    .enter = cuda_enter,
    .leave = cuda_leave,
    .allocate = cuda_allocate,
    .release = cuda_release,
    .inspect = cuda_inspect,
    .write = cuda_write,
    .read = cuda_read,
    .copy = cuda_copy,
    .wait = cuda_wait,
    .load = cuda_load,
    .unload = cuda_unload,
    .find = cuda_find,
    .forget = cuda_forget,
    .launch = cuda_launch,
    .allocate_pinned = cuda_allocate_pinned,
    .release_pinned = cuda_release_pinned,
    .is_pinned = cuda_is_pinned,
    .start_write = cuda_start_write,
    .start_read = cuda_start_read,
    .start_clear = cuda_start_clear,
    .begin_capture = cuda_begin_capture,
    .end_capture = cuda_end_capture,
    .replay = cuda_replay,
    .drop_graph = cuda_drop_graph,
    .record_event = cuda_record_event,
    .seconds_between = cuda_seconds_between,
    .drop_event = cuda_drop_event,
};
