/* All that the runtime asks of a kind of GPU. Each driver loads its vendor's library when it is first used. */
#pragma once

#include <stdbool.h>

#include "planish/abi.h"

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-*,performance-enum-size) */

typedef struct planish_driver planish_driver;

/* A byte of device memory. The buffer is an address for CUDA, a cl_mem, or an MTLBuffer. */
typedef struct planish_place {
  void* buffer;
  int64_t offset;
} planish_place;

/* Work for one device, done in order. One thread at a time. */
typedef struct planish_queue {
  const planish_driver* driver;
  int32_t id;
  void* device;
  void* context; /* Queues with the same one can share memory and code. */
  void* stream;
  bool owns_stream;
  void* scope;     /* What `leave` ends. */
  void* recording; /* Takes the launches while they are captured, or until they are committed. */
  struct {
    void* encoder;
    void* committed;      /* The last command buffer that was committed, until it has been waited for. */
    int32_t num_commands; /* In `recording`. */
    bool follows_caller;  /* The caller's own work on the stream may not have ended. */
  } metal;
} planish_queue;

/* The next three structs are tables in a library, so every member is one 64-bit word. */
typedef struct planish_image {
  int64_t architecture; /* 80 for machine code of sm_80; 0 for text, which ends with a zero. */
  const char* bytes;
} planish_image;

/* The devices that run a kernel. On the rest, another kernel does its work. */
enum { kPlanishOnAll, kPlanishOnHopper, kPlanishOnOthers };

typedef struct planish_kernel_info {
  const char* name;
  int64_t num_buffers;
  int64_t num_numbers;
  int64_t shared_bytes; /* Those that the launch must ask for. */
  int64_t devices;
} planish_kernel_info;

typedef struct planish_device_code {
  const planish_driver* driver;
  int64_t num_images;
  const planish_image* images; /* The text is last. */
  int64_t num_kernels;
  const planish_kernel_info* kernels;
  int64_t is_replayable; /* The sizes and the addresses decide every launch of a run. */
} planish_device_code;

enum { kPlanishMostArguments = 400 };

/* OpenCL promises a kernel only 128 words of arguments. A buffer takes two, with its offset. A kernel that needs more
 * takes 127 distinct buffers and a table. That has each of its buffers' place among those and its offset, and then its
 * numbers. */
enum { kPlanishOpenClWords = 128 };

typedef struct planish_kernel {
  const planish_kernel_info* info;
  void* handle;         /* NULL if the kernel is for other devices. */
  int64_t most_threads; /* In a block. */
  bool overlaps;        /* It may start before the kernel ahead of it ends, since it waits for that itself. */
  /* A launch of up to `most_spread_blocks` asks for `spreading_bytes` of shared memory, so each block runs alone. */
  int64_t most_spread_blocks;
  int64_t spreading_bytes;
} planish_kernel;

typedef struct planish_launch {
  const int64_t* blocks; /* x, y and z. */
  const int64_t* threads;
  const planish_place* buffers;
  const int64_t* numbers;
} planish_launch;

typedef struct planish_device_facts {
  char name[256];
  uint64_t memory_bytes;
} planish_device_facts;

struct planish_driver {
  const char* name; /* As in "cuda:0". */
  int32_t type;
  bool has_addresses; /* A buffer plus an offset is a buffer too. */

  /* Fails, and says why, unless there is a device. The others may be called only after it. */
  planish_status (*count)(int32_t* count);
  planish_status (*describe)(int32_t id, planish_device_facts* facts);
  /* Finishes a queue that has its `id`, and perhaps the caller's `stream` or else a `context` to share. */
  planish_status (*open)(planish_queue* queue);
  void (*close)(planish_queue* queue);

  /* The rest are called between these two. */
  void (*enter)(planish_queue* queue);
  void (*leave)(planish_queue* queue);

  planish_status (*allocate)(planish_queue* queue, size_t bytes, void** buffer);
  /* Work that has been queued may still use the buffer. */
  void (*release)(planish_queue* queue, void* buffer);
  /* The most bytes that one buffer can have. NULL if only the device's memory limits that. */
  planish_status (*largest_buffer)(planish_queue* queue, uint64_t* bytes);
  /* What is wrong with memory that a caller gave, or NULL. */
  const char* (*inspect)(planish_queue* queue, planish_place place, size_t bytes);
  /* Both have finished with the host's memory when they return. No count of bytes is zero. */
  planish_status (*write)(planish_queue* queue, planish_place to, const void* from, size_t bytes);
  planish_status (*read)(planish_queue* queue, void* to, planish_place from, size_t bytes);
  planish_status (*copy)(planish_queue* queue, planish_place to, planish_place from, size_t bytes);
  planish_status (*wait)(planish_queue* queue);

  planish_status (*load)(planish_queue* queue, const planish_device_code* code, void** module);
  void (*unload)(void* module);
  /* Finishes a kernel that has its `info`. */
  planish_status (*find)(planish_queue* queue, void* module, planish_kernel* kernel);
  void (*forget)(void* kernel);
  planish_status (*launch)(planish_queue* queue, const planish_kernel* kernel, const planish_launch* launch);

  /* These six are NULL unless the driver has pinned memory: host memory that the device copies on its own. */
  planish_status (*allocate_pinned)(planish_queue* queue, size_t bytes, void** memory);
  void (*release_pinned)(planish_queue* queue, void* memory);
  bool (*is_pinned)(planish_queue* queue, const void* memory);
  /* Unlike `write` and `read`, these may use the host's memory, pinned or not, until the next `wait`. */
  planish_status (*start_write)(planish_queue* queue, planish_place to, const void* from, size_t bytes);
  planish_status (*start_read)(planish_queue* queue, void* to, planish_place from, size_t bytes);
  planish_status (*start_clear)(planish_queue* queue, planish_place place, size_t bytes);

  /* NULL unless the driver can record launches and copies. If another thread broke the capture, the launches may
   * have failed, and ending succeeds with a NULL graph. */
  planish_status (*begin_capture)(planish_queue* queue);
  planish_status (*end_capture)(planish_queue* queue, void** graph);
  planish_status (*replay)(planish_queue* queue, void* graph);
  void (*drop_graph)(void* graph);

  /* NULL unless the driver has events, which note the device's time when the work ahead of them has ended. Recording
   * makes the event if it is NULL. The two that are compared must have been waited for. */
  planish_status (*record_event)(planish_queue* queue, void** event);
  planish_status (*seconds_between)(void* first, void* second, double* seconds);
  void (*drop_event)(void* event);
};

extern const planish_driver planish_rt_cuda_driver;
extern const planish_driver planish_rt_opencl_driver;
extern const planish_driver planish_rt_metal_driver;

planish_status planish_rt_check_device(const planish_driver* driver, int32_t id);
/* `stream` and `context` may be NULL. After a failure there is nothing to close. */
planish_status planish_rt_open_queue(const planish_driver* driver, int32_t id, void* stream, void* context,
                                     planish_queue* queue);
void planish_rt_close_queue(planish_queue* queue);
/* As the driver's, but its message names the size and the device. */
planish_status planish_rt_allocate_on(planish_queue* queue, size_t bytes, void** buffer);

/* NOLINTEND(modernize-*,performance-enum-size) */

#ifdef __cplusplus
}
#endif
