/* OpenCL 1.2, through the loader that finds every vendor's driver. */
#include "runtime/gpu/driver.h"
#include "runtime/gpu/loading.h"
#include "runtime/gpu/vendors.h"

#define OPENCL_FUNCTIONS(F)                                                                                            \
  F(int, clGetPlatformIDs, unsigned, void**, unsigned*)                                                                \
  F(int, clGetDeviceIDs, void*, uint64_t, unsigned, void**, unsigned*)                                                 \
  F(int, clGetDeviceInfo, void*, unsigned, size_t, void*, size_t*)                                                     \
  F(void*, clCreateContext, const intptr_t*, unsigned, void* const*, void*, void*, int*)                               \
  F(int, clRetainContext, void*)                                                                                       \
  F(int, clReleaseContext, void*)                                                                                      \
  F(void*, clCreateCommandQueue, void*, void*, uint64_t, int*)                                                         \
  F(int, clGetCommandQueueInfo, void*, unsigned, size_t, void*, size_t*)                                               \
  F(int, clReleaseCommandQueue, void*)                                                                                 \
  F(int, clFinish, void*)                                                                                              \
  F(void*, clCreateBuffer, void*, uint64_t, size_t, void*, int*)                                                       \
  F(int, clGetMemObjectInfo, void*, unsigned, size_t, void*, size_t*)                                                  \
  F(int, clReleaseMemObject, void*)                                                                                    \
  F(int, clEnqueueWriteBuffer, void*, void*, unsigned, size_t, size_t, const void*, unsigned, void*, void*)            \
  F(int, clEnqueueReadBuffer, void*, void*, unsigned, size_t, size_t, void*, unsigned, void*, void*)                   \
  F(int, clEnqueueCopyBuffer, void*, void*, void*, size_t, size_t, size_t, unsigned, void*, void*)                     \
  F(int, clEnqueueFillBuffer, void*, void*, const void*, size_t, size_t, size_t, unsigned, void*, void*)               \
  F(void*, clCreateProgramWithSource, void*, unsigned, const char* const*, const size_t*, int*)                        \
  F(int, clBuildProgram, void*, unsigned, void* const*, const char*, void*, void*)                                     \
  F(int, clGetProgramBuildInfo, void*, void*, unsigned, size_t, void*, size_t*)                                        \
  F(int, clReleaseProgram, void*)                                                                                      \
  F(void*, clCreateKernel, void*, const char*, int*)                                                                   \
  F(int, clGetKernelWorkGroupInfo, void*, void*, unsigned, size_t, void*, size_t*)                                     \
  F(int, clSetKernelArg, void*, unsigned, size_t, const void*)                                                         \
  F(int, clEnqueueNDRangeKernel, void*, void*, unsigned, const size_t*, const size_t*, const size_t*, unsigned, void*, \
    void*)                                                                                                             \
  F(int, clReleaseKernel, void*)

static struct {
  OPENCL_FUNCTIONS(PLANISH_MEMBER)
} opencl;

enum { kClNoDeviceMemory = -4, kClNoHostMemory = -6, kClBadGroup = -54, kClBadAxis = -55, kClBadBufferSize = -61 };
enum { kClCpus = 2, kClGpusAndAccelerators = 4 | 8, kClReadWrite = 1, kClOutOfOrder = 1, kClRoundsDivision = 1 << 7 };
enum { kClLargestBuffer = 0x1010, kClFloatConfig = 0x101b, kClMemorySize = 0x101f, kClDeviceName = 0x102b };
enum { kClQueueContext = 0x1090, kClQueueDevice = 0x1091, kClQueueProperties = 0x1093 };
enum { kClBufferSize = 0x1102, kClBufferContext = 0x1106, kClBuildLog = 0x1183, kClMostThreads = 0x11b0 };
enum { kClReadOnlyCopy = 1 << 2 | 1 << 5, kClMostDevices = 64 };

static planish_status opencl_status(int result, const char* function) {
  if (result == 0) return PLANISH_OK;
  if (result == kClNoDeviceMemory || result == kClNoHostMemory || result == kClBadBufferSize)
    return planish_rt_fail(PLANISH_OUT_OF_MEMORY, "out of device memory in %s; try smaller inputs", function);
  if (result == kClBadGroup || result == kClBadAxis)
    return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "too many threads in a block; split the loop by a smaller factor");
  return planish_rt_fail(PLANISH_DEVICE_ERROR, "OpenCL failed in %s (error %d)", function, result);
}
#define OPENCL(function, ...) opencl_status(opencl.function(__VA_ARGS__), #function)

/* The devices of all platforms, with the CPUs last so that device 0 is a GPU if there is one. */
static int32_t opencl_devices(void* devices[kClMostDevices]) {
  void* platforms[kClMostDevices];
  unsigned num_platforms = 0;
  if (opencl.clGetPlatformIDs(kClMostDevices, platforms, &num_platforms) != 0) return 0;
  unsigned count = 0;
  /* While one thread starts PoCL, it tells the others that it has no devices. */
  static atomic_bool listing;
  lock_flag(&listing);
  for (int cpus = 0; cpus < 2; ++cpus) {
    for (unsigned i = 0; i < num_platforms && i < kClMostDevices && count < kClMostDevices; ++i) {
      unsigned found = 0;
      const uint64_t kind = cpus ? kClCpus : kClGpusAndAccelerators;
      if (opencl.clGetDeviceIDs(platforms[i], kind, kClMostDevices - count, devices + count, &found) == 0)
        count += found;
    }
  }
  unlock_flag(&listing);
  return count < kClMostDevices ? (int32_t)count : kClMostDevices;
}

static planish_status opencl_count(int32_t* count) {
#ifdef __APPLE__
  const char* path = "/System/Library/Frameworks/OpenCL.framework/OpenCL";
#else
  const char* path = "libOpenCL.so.1";
#endif
  PLANISH_TRY(planish_rt_load_driver(path, "there is no OpenCL driver; install ocl-icd-libopencl1 and the GPU's own",
                                     OPENCL_FUNCTIONS(PLANISH_NAME), &opencl));
  void* devices[kClMostDevices];
  *count = opencl_devices(devices);
  if (*count > 0) return PLANISH_OK;
  return planish_rt_fail(PLANISH_UNSUPPORTED_DEVICE,
                         "OpenCL finds no device; install the GPU's driver, or pocl-opencl-icd to use the CPU");
}

static planish_status opencl_describe(int32_t id, planish_device_facts* facts) {
  void* devices[kClMostDevices] = {0};
  opencl_devices(devices);
  PLANISH_TRY(OPENCL(clGetDeviceInfo, devices[id], kClMemorySize, sizeof(uint64_t), &facts->memory_bytes, NULL));
  return OPENCL(clGetDeviceInfo, devices[id], kClDeviceName, sizeof facts->name, facts->name, NULL);
}

static planish_status opencl_adopt(planish_queue* queue) {
  uint64_t properties = 0;
  PLANISH_TRY(OPENCL(clGetCommandQueueInfo, queue->stream, kClQueueProperties, sizeof properties, &properties, NULL));
  if (properties & kClOutOfOrder)
    return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "the stream runs its commands out of order; give one in order");
  PLANISH_TRY(OPENCL(clGetCommandQueueInfo, queue->stream, kClQueueDevice, sizeof(void*), (void*)&queue->device, NULL));
  PLANISH_TRY(
      OPENCL(clGetCommandQueueInfo, queue->stream, kClQueueContext, sizeof(void*), (void*)&queue->context, NULL));
  return OPENCL(clRetainContext, queue->context);
}

static planish_status opencl_open(planish_queue* queue) {
  if (!queue->owns_stream) return opencl_adopt(queue);
  void* devices[kClMostDevices] = {0};
  opencl_devices(devices);
  queue->device = devices[queue->id];
  int result = 0;
  if (queue->context) {
    result = opencl.clRetainContext(queue->context);
  } else {
    queue->context = opencl.clCreateContext(NULL, 1, &queue->device, NULL, NULL, &result);
  }
  PLANISH_TRY(opencl_status(result, "clCreateContext"));
  queue->stream = opencl.clCreateCommandQueue(queue->context, queue->device, 0, &result);
  if (result != 0) opencl.clReleaseContext(queue->context);
  return opencl_status(result, "clCreateCommandQueue");
}

static void opencl_close(planish_queue* queue) {
  if (queue->owns_stream) opencl.clReleaseCommandQueue(queue->stream);
  opencl.clReleaseContext(queue->context);
}

static void opencl_enter(planish_queue* queue) { (void)queue; }
static void opencl_leave(planish_queue* queue) { (void)queue; }

static planish_status opencl_allocate(planish_queue* queue, size_t bytes, void** buffer) {
  int result = 0;
  *buffer = opencl.clCreateBuffer(queue->context, kClReadWrite, bytes, NULL, &result);
  return opencl_status(result, "clCreateBuffer");
}

static void opencl_release(planish_queue* queue, void* buffer) {
  (void)queue;
  opencl.clReleaseMemObject(buffer);
}

static planish_status opencl_largest_buffer(planish_queue* queue, uint64_t* bytes) {
  return OPENCL(clGetDeviceInfo, queue->device, kClLargestBuffer, sizeof *bytes, bytes, NULL);
}

static const char* opencl_inspect(planish_queue* queue, planish_place place, size_t bytes) {
  void* context = NULL;
  size_t size = 0;
  if (opencl.clGetMemObjectInfo(place.buffer, kClBufferContext, sizeof(void*), (void*)&context, NULL) != 0 ||
      opencl.clGetMemObjectInfo(place.buffer, kClBufferSize, sizeof size, &size, NULL) != 0)
    return "is not an OpenCL buffer; copy it to the device";
  if (context != queue->context) return "belongs to another OpenCL context than the session's stream";
  return (size_t)place.offset > size || bytes > size - place.offset ? "is larger than its buffer" : NULL;
}

static planish_status opencl_write(planish_queue* queue, planish_place to, const void* from, size_t bytes) {
  return OPENCL(clEnqueueWriteBuffer, queue->stream, to.buffer, true, to.offset, bytes, from, 0, NULL, NULL);
}

static planish_status opencl_read(planish_queue* queue, void* to, planish_place from, size_t bytes) {
  return OPENCL(clEnqueueReadBuffer, queue->stream, from.buffer, true, from.offset, bytes, to, 0, NULL, NULL);
}

static planish_status opencl_copy(planish_queue* queue, planish_place to, planish_place from, size_t bytes) {
  return OPENCL(clEnqueueCopyBuffer, queue->stream, from.buffer, to.buffer, from.offset, to.offset, bytes, 0, NULL,
                NULL);
}

planish_status planish_rt_opencl_clear(planish_queue* queue, planish_place place, size_t bytes) {
  const uint32_t zero = 0;
  return OPENCL(clEnqueueFillBuffer, queue->stream, place.buffer, &zero, sizeof zero, place.offset, bytes, 0, NULL,
                NULL);
}

static planish_status opencl_wait(planish_queue* queue) { return OPENCL(clFinish, queue->stream); }

static void opencl_explain_build(const planish_queue* queue, void* program) {
  size_t size = 0;
  opencl.clGetProgramBuildInfo(program, queue->device, kClBuildLog, 0, NULL, &size);
  char* log = calloc(size + 1, 1);
  if (!log) return;
  opencl.clGetProgramBuildInfo(program, queue->device, kClBuildLog, size, log, NULL);
  planish_rt_explain(": %s", log);
  free(log);
}

static planish_status opencl_load(planish_queue* queue, const planish_device_code* code, void** module) {
  uint64_t floats = 0;
  PLANISH_TRY(OPENCL(clGetDeviceInfo, queue->device, kClFloatConfig, sizeof floats, &floats, NULL));
  int result = 0;
  void* program = opencl.clCreateProgramWithSource(queue->context, 1, &code->images[0].bytes, NULL, &result);
  PLANISH_TRY(opencl_status(result, "clCreateProgramWithSource"));
  const char* options = floats & kClRoundsDivision ? "-w -cl-fp32-correctly-rounded-divide-sqrt" : "-w";
  const planish_status status = OPENCL(clBuildProgram, program, 1, &queue->device, options, NULL, NULL);
  if (status == PLANISH_OK) {
    *module = program;
  } else {
    opencl_explain_build(queue, program);
    opencl.clReleaseProgram(program);
  }
  return status;
}

static void opencl_unload(void* module) { opencl.clReleaseProgram(module); }

static planish_status opencl_find(planish_queue* queue, void* module, planish_kernel* kernel) {
  int result = 0;
  kernel->handle = opencl.clCreateKernel(module, kernel->info->name, &result);
  PLANISH_TRY(opencl_status(result, "clCreateKernel"));
  return OPENCL(clGetKernelWorkGroupInfo, kernel->handle, queue->device, kClMostThreads, sizeof(size_t),
                &kernel->most_threads, NULL);
}

static void opencl_forget(void* kernel) { opencl.clReleaseKernel(kernel); }

/* Each buffer is followed by its offset in bytes. */
static planish_status opencl_pass_directly(const planish_kernel* kernel, const planish_launch* launch) {
  unsigned next = 0;
  for (int64_t i = 0; i < kernel->info->num_buffers; ++i) {
    PLANISH_TRY(OPENCL(clSetKernelArg, kernel->handle, next++, sizeof(void*), (const void*)&launch->buffers[i].buffer));
    PLANISH_TRY(OPENCL(clSetKernelArg, kernel->handle, next++, sizeof(int64_t), &launch->buffers[i].offset));
  }
  for (int64_t i = 0; i < kernel->info->num_numbers; ++i)
    PLANISH_TRY(OPENCL(clSetKernelArg, kernel->handle, next++, sizeof(int64_t), &launch->numbers[i]));
  return PLANISH_OK;
}

/* Passes the arguments as kPlanishOpenClWords describes. The caller releases `table`. */
static planish_status opencl_pass_by_table(planish_queue* queue, const planish_kernel* kernel,
                                           const planish_launch* launch, void** table) {
  enum { kMostDistinct = kPlanishOpenClWords - 1 };
  void* passed[kPlanishOpenClWords] = {0};
  int num_distinct = 0;
  int64_t words[2 * kPlanishMostArguments];
  size_t count = 0;
  for (int64_t i = 0; i < kernel->info->num_buffers; ++i) {
    int place = 0;
    while (place < num_distinct && passed[place] != launch->buffers[i].buffer) ++place;
    if (place == kMostDistinct) {
      return planish_rt_fail(PLANISH_INVALID_ARGUMENT,
                             "an OpenCL kernel would read more than %d separate buffers; join some of the inputs",
                             kMostDistinct);
    }
    if (place == num_distinct) passed[num_distinct++] = launch->buffers[i].buffer;
    words[count++] = place;
    words[count++] = launch->buffers[i].offset;
  }
  for (int64_t i = 0; i < kernel->info->num_numbers; ++i) words[count++] = launch->numbers[i];
  int result = 0;
  *table = opencl.clCreateBuffer(queue->context, kClReadOnlyCopy, count * sizeof *words, words, &result);
  PLANISH_TRY(opencl_status(result, "clCreateBuffer"));
  passed[kMostDistinct] = *table;
  for (unsigned i = 0; i < kPlanishOpenClWords; ++i)
    PLANISH_TRY(OPENCL(clSetKernelArg, kernel->handle, i, sizeof(void*), (const void*)&passed[i]));
  return PLANISH_OK;
}

static planish_status opencl_launch(planish_queue* queue, const planish_kernel* kernel, const planish_launch* launch) {
  size_t all[3];
  size_t block[3];
  for (int axis = 0; axis < 3; ++axis) {
    block[axis] = launch->threads[axis];
    all[axis] = launch->blocks[axis] * block[axis];
  }
  void* table = NULL;
  planish_status status = 2 * kernel->info->num_buffers + kernel->info->num_numbers <= kPlanishOpenClWords
                              ? opencl_pass_directly(kernel, launch)
                              : opencl_pass_by_table(queue, kernel, launch, &table);
  if (status == PLANISH_OK)
    status = OPENCL(clEnqueueNDRangeKernel, queue->stream, kernel->handle, 3, NULL, all, block, 0, NULL, NULL);
  if (table) opencl_release(queue, table);
  return status;
}

const planish_driver planish_rt_opencl_driver = {
    .name = "opencl",
    .type = PLANISH_OPENCL,
    .count = opencl_count,
    .describe = opencl_describe,
    .open = opencl_open,
    .close = opencl_close,
    .enter = opencl_enter,
    .leave = opencl_leave,
    .allocate = opencl_allocate,
    .release = opencl_release,
    .largest_buffer = opencl_largest_buffer,
    .inspect = opencl_inspect,
    .write = opencl_write,
    .read = opencl_read,
    .copy = opencl_copy,
    .wait = opencl_wait,
    .load = opencl_load,
    .unload = opencl_unload,
    .find = opencl_find,
    .forget = opencl_forget,
    .launch = opencl_launch,
};
