/* Metal 3. Buffers are shared with the CPU, and a kernel finds them by address in a block of arguments.
 * Commands gather in a command buffer, which is committed when it is full or the host waits. */
#include "runtime/gpu/metal.h"

planish_objc planish_rt_objc;

static struct {
  void* (*copy_all_devices)(void);
  void* (*create_default_device)(void);
} metal;

typedef struct {
  uint64_t x, y, z;
} metal_size;

enum { kMetalSharedStorage = 0, kMetalReadAndWrite = 1 | 2, kMetalCompleted = 4, kMetal3 = 5001 };
enum { kMetalLanguage3 = 3 << 16, kMetalNoMemory = 8 };
/* macOS ends a command buffer that holds the GPU for too long. Short ones also let the GPU start while we encode. */
enum { kMetalMostCommands = 32 };

static const char* metal_text(void* string) { return string ? OBJC_ASK(const char*, string, "UTF8String") : "unknown"; }

static void* metal_string(const char* text) {
  return OBJC_SEND(void*, objc_class("NSString"), "stringWithUTF8String:", (const char*), text);
}

static planish_status metal_failure(const char* action, void* error) {
  return planish_rt_fail(PLANISH_DEVICE_ERROR, "Metal failed to %s: %s", action,
                         metal_text(OBJC_ASK(void*, error, "localizedDescription")));
}

/* Null if there is no such device. The caller releases it. */
static void* metal_device(int32_t id) {
  void* devices = metal.copy_all_devices();
  const int64_t count = OBJC_ASK(int64_t, devices, "count");
  void* device = id < count ? OBJC_SEND(void*, devices, "objectAtIndex:", (uint64_t), id) : NULL;
  OBJC_ASK(void*, device, "retain");
  objc_drop(devices);
  if (count > 0 || id > 0) return device;
  /* The list can be empty without a display. Only a process that has Core Graphics gets a default device. */
  dlopen("/System/Library/Frameworks/CoreGraphics.framework/CoreGraphics", kBindNow);
  return metal.create_default_device();
}

static planish_status metal_count(int32_t* count) {
  const char* advice = "there is no Metal driver; it needs macOS 13 or newer";
  PLANISH_TRY(planish_rt_load_driver("/System/Library/Frameworks/Metal.framework/Metal", advice,
                                     "MTLCopyAllDevices\0MTLCreateSystemDefaultDevice\0", &metal));
  PLANISH_TRY(
      planish_rt_load_driver("/usr/lib/libobjc.A.dylib", advice, OBJC_FUNCTIONS(PLANISH_NAME), &planish_rt_objc));
  *count = 0;
  for (void* device = metal_device(0); device; device = metal_device(++*count)) objc_drop(device);
  return *count > 0 ? PLANISH_OK : planish_rt_fail(PLANISH_UNSUPPORTED_DEVICE, "Metal finds no device");
}

static planish_status metal_describe(int32_t id, planish_device_facts* facts) {
  void* pool = planish_rt_objc.objc_autoreleasePoolPush();
  void* device = metal_device(id);
  snprintf(facts->name, sizeof facts->name, "%s", metal_text(OBJC_ASK(void*, device, "name")));
  facts->memory_bytes = OBJC_ASK(uint64_t, device, "recommendedMaxWorkingSetSize");
  objc_drop(device);
  planish_rt_objc.objc_autoreleasePoolPop(pool);
  return PLANISH_OK;
}

static planish_status metal_open(planish_queue* queue) {
  void* device = queue->owns_stream ? metal_device(queue->id)
                                    : OBJC_ASK(void*, OBJC_ASK(void*, queue->stream, "device"), "retain");
  queue->device = queue->context = device;
  const bool is_recent = OBJC_SEND(bool, device, "supportsFamily:", (int64_t), kMetal3);
  if (is_recent && queue->owns_stream) queue->stream = OBJC_ASK(void*, device, "newCommandQueue");
  if (is_recent && queue->stream) return PLANISH_OK;
  objc_drop(device);
  if (is_recent) return metal_failure("make a command queue", NULL);
  return planish_rt_fail(PLANISH_UNSUPPORTED_DEVICE, "metal:%d lacks Metal 3, which needs macOS 13", queue->id);
}

static void metal_close(planish_queue* queue) {
  if (queue->owns_stream) objc_drop(queue->stream);
  objc_drop(queue->device);
}

static planish_status metal_largest_buffer(planish_queue* queue, uint64_t* bytes) {
  *bytes = OBJC_ASK(uint64_t, queue->device, "maxBufferLength");
  return PLANISH_OK;
}

static planish_status metal_allocate(planish_queue* queue, size_t bytes, void** buffer) {
  if (bytes > OBJC_ASK(uint64_t, queue->device, "maxBufferLength")) return PLANISH_OUT_OF_MEMORY;
  *buffer =
      OBJC_SEND(void*, queue->device, "newBufferWithLength:options:", (uint64_t, uint64_t), bytes, kMetalSharedStorage);
  return *buffer ? PLANISH_OK : PLANISH_OUT_OF_MEMORY;
}

static const char* metal_inspect(planish_queue* queue, planish_place place, size_t bytes) {
  if (OBJC_ASK(void*, place.buffer, "device") != queue->device) return "is in the memory of another Metal device";
  if (OBJC_ASK(uint64_t, place.buffer, "storageMode") != kMetalSharedStorage) return "is not in a shared buffer";
  const uint64_t size = OBJC_ASK(uint64_t, place.buffer, "length");
  return (uint64_t)place.offset > size || bytes > size - place.offset ? "is larger than its buffer" : NULL;
}

static void metal_end_encoding(planish_queue* queue) {
  if (queue->metal.encoder) OBJC_ASK(void, queue->metal.encoder, "endEncoding");
  queue->metal.encoder = NULL;
}

static planish_status metal_await(const planish_queue* queue, void* commands) {
  if (!commands) return PLANISH_OK;
  OBJC_ASK(void, commands, "waitUntilCompleted");
  if (OBJC_ASK(uint64_t, commands, "status") == kMetalCompleted) return PLANISH_OK;
  void* error = OBJC_ASK(void*, commands, "error");
  if (OBJC_ASK(int64_t, error, "code") != kMetalNoMemory) return metal_failure("run the kernels", error);
  return planish_rt_fail(PLANISH_OUT_OF_MEMORY, "out of device memory on metal:%d; try smaller inputs", queue->id);
}

/* Commits what has been recorded, if anything. Then waits for the command buffer before it, so that each one's failure
 * is seen while the GPU still has work. */
static planish_status metal_commit(planish_queue* queue) {
  void* earlier = queue->metal.committed;
  metal_end_encoding(queue);
  if (queue->recording) OBJC_ASK(void, queue->recording, "commit");
  queue->metal.committed = queue->recording;
  queue->recording = NULL;
  queue->metal.num_commands = 0;
  return metal_await(queue, earlier);
}

/* Makes room in `recording` for one more command. */
static planish_status metal_reserve(planish_queue* queue) {
  if (queue->metal.num_commands == kMetalMostCommands) PLANISH_TRY(metal_commit(queue));
  if (!queue->recording) queue->recording = OBJC_ASK(void*, queue->stream, "commandBuffer");
  if (!queue->recording) return metal_failure("make a command buffer", NULL);
  queue->metal.follows_caller = false;
  ++queue->metal.num_commands;
  return PLANISH_OK;
}

planish_status planish_rt_metal_commands(planish_queue* queue, void** commands) {
  PLANISH_TRY(metal_reserve(queue));
  metal_end_encoding(queue);
  *commands = queue->recording;
  return PLANISH_OK;
}

static planish_status metal_wait(planish_queue* queue) {
  /* A queue cannot be waited for, but an empty command buffer ends after all that is ahead of it. */
  if (queue->metal.follows_caller) PLANISH_TRY(metal_reserve(queue));
  const planish_status earlier = metal_commit(queue);
  const planish_status last = metal_commit(queue);
  return last == PLANISH_OK ? earlier : last;
}

static bool metal_is_busy(const planish_queue* queue) { return queue->recording || queue->metal.committed; }

static void metal_enter(planish_queue* queue) {
  queue->scope = planish_rt_objc.objc_autoreleasePoolPush();
  queue->metal.follows_caller = !queue->owns_stream;
}

/* The pool holds the command buffers, and what was released while they ran. Only a failure leaves the queue busy. */
static void metal_leave(planish_queue* queue) {
  if (metal_is_busy(queue)) metal_wait(queue);
  planish_rt_objc.objc_autoreleasePoolPop(queue->scope);
}

/* Commands do not retain a buffer that they reach by its address, so the pool keeps it until they have ended. */
static void metal_release(planish_queue* queue, void* buffer) {
  if (metal_is_busy(queue)) {
    OBJC_ASK(void*, buffer, "autorelease");
  } else {
    objc_drop(buffer);
  }
}

static char* metal_contents(planish_place place) { return OBJC_ASK(char*, place.buffer, "contents") + place.offset; }

static planish_status metal_write(planish_queue* queue, planish_place to, const void* from, size_t bytes) {
  PLANISH_TRY(metal_wait(queue));
  memcpy(metal_contents(to), from, bytes);
  return PLANISH_OK;
}

static planish_status metal_read(planish_queue* queue, void* to, planish_place from, size_t bytes) {
  PLANISH_TRY(metal_wait(queue));
  memcpy(to, metal_contents(from), bytes);
  return PLANISH_OK;
}

static planish_status metal_copy(planish_queue* queue, planish_place to, planish_place from, size_t bytes) {
  /* On macOS, the GPU copies only whole words. */
  if ((to.offset | from.offset | (int64_t)bytes) % 4 != 0) return metal_read(queue, metal_contents(to), from, bytes);
  void* commands = NULL;
  PLANISH_TRY(planish_rt_metal_commands(queue, &commands));
  void* encoder = OBJC_ASK(void*, commands, "blitCommandEncoder");
  OBJC_SEND(void, encoder, "copyFromBuffer:sourceOffset:toBuffer:destinationOffset:size:",
            (void*, uint64_t, void*, uint64_t, uint64_t), from.buffer, from.offset, to.buffer, to.offset, bytes);
  OBJC_ASK(void, encoder, "endEncoding");
  return PLANISH_OK;
}

static planish_status metal_load(planish_queue* queue, const planish_device_code* code, void** module) {
  void* options = OBJC_ASK(void*, objc_class("MTLCompileOptions"), "new");
  OBJC_SEND(void, options, "setFastMathEnabled:", (bool), false);
  OBJC_SEND(void, options, "setLanguageVersion:", (uint64_t), kMetalLanguage3);
  void* error = NULL;
  *module = OBJC_SEND(void*, queue->device, "newLibraryWithSource:options:error:", (void*, void*, void**),
                      metal_string(code->images[0].bytes), options, &error);
  objc_drop(options);
  return *module ? PLANISH_OK : metal_failure("compile the kernels", error);
}

static void metal_unload(void* module) { objc_drop(module); }

static planish_status metal_find(planish_queue* queue, void* module, planish_kernel* kernel) {
  void* function = OBJC_SEND(void*, module, "newFunctionWithName:", (void*), metal_string(kernel->info->name));
  if (!function) return metal_failure("find a kernel", NULL);
  void* error = NULL;
  kernel->handle =
      OBJC_SEND(void*, queue->device, "newComputePipelineStateWithFunction:error:", (void*, void**), function, &error);
  objc_drop(function);
  if (!kernel->handle) return metal_failure("compile a kernel", error);
  kernel->most_threads = OBJC_ASK(int64_t, kernel->handle, "maxTotalThreadsPerThreadgroup");
  return PLANISH_OK;
}

static void metal_forget(void* kernel) { objc_drop(kernel); }

static planish_status metal_launch(planish_queue* queue, const planish_kernel* kernel, const planish_launch* launch) {
  PLANISH_TRY(metal_reserve(queue));
  /* An encoder of this kind finishes each kernel before the next. */
  if (!queue->metal.encoder) queue->metal.encoder = OBJC_ASK(void*, queue->recording, "computeCommandEncoder");
  void* encoder = queue->metal.encoder;
  uint64_t words[kPlanishMostArguments];
  int64_t count = 0;
  for (; count < kernel->info->num_buffers; ++count) {
    const planish_place place = launch->buffers[count];
    words[count] = OBJC_ASK(uint64_t, place.buffer, "gpuAddress") + place.offset;
    if (place.buffer)
      OBJC_SEND(void, encoder, "useResource:usage:", (void*, uint64_t), place.buffer, kMetalReadAndWrite);
  }
  for (int64_t i = 0; i < kernel->info->num_numbers; ++i) words[count++] = launch->numbers[i];
  OBJC_SEND(void, encoder, "setComputePipelineState:", (void*), kernel->handle);
  OBJC_SEND(void, encoder, "setBytes:length:atIndex:", (const void*, uint64_t, uint64_t), words, 8 * count, 0);
  const metal_size blocks = {launch->blocks[0], launch->blocks[1], launch->blocks[2]};
  const metal_size threads = {launch->threads[0], launch->threads[1], launch->threads[2]};
  OBJC_SEND(void, encoder, "dispatchThreadgroups:threadsPerThreadgroup:", (metal_size, metal_size), blocks, threads);
  return PLANISH_OK;
}

const planish_driver planish_rt_metal_driver = {
    .name = "metal",
    .type = PLANISH_METAL,
    .count = metal_count,
    .describe = metal_describe,
    .open = metal_open,
    .close = metal_close,
    .enter = metal_enter,
    .leave = metal_leave,
    .allocate = metal_allocate,
    .release = metal_release,
    .largest_buffer = metal_largest_buffer,
    .inspect = metal_inspect,
    .write = metal_write,
    .read = metal_read,
    .copy = metal_copy,
    .wait = metal_wait,
    .load = metal_load,
    .unload = metal_unload,
    .find = metal_find,
    .forget = metal_forget,
    .launch = metal_launch,
};
