/* What a session has beyond a CPU's when its kernels run on a GPU.
 *
 * OpenCL's and Metal's memory has no addresses that a host could do arithmetic on. So the session makes some up: a
 * slot in its table of buffers, above 47 bits of offset. The arena, the growing buffers, the state and the generated
 * host program use those as they would real ones. */
#pragma once

#include "runtime/core/objects.h"
#include "runtime/gpu/resident.h"

typedef struct planish_buffer {
  planish_place start;
  size_t owned_bytes; /* 0 unless the session allocated it. */
} planish_buffer;

/* The slots: none, the weights, each input, each output, and then the session's own. */
enum { kWeightsSlot = 1, kFirstInputSlot = 2, kOffsetBits = 47 };

/* An input or an output. */
typedef struct planish_port {
  planish_region given;  /* The caller's memory on the host. */
  planish_region staged; /* The session's copy: on the device for an input, on the host for an output. */
  void* downloaded;      /* Where the last run left an output on the host. */
  /* The caller's memory on the device, if kernels cannot use it in place. Each run copies it. */
  planish_region misaligned;
} planish_port;

/* The blocks of staging.h. */
typedef struct planish_staging {
  planish_region uploads;   /* Pinned. */
  planish_region inputs;    /* On the device, with the same layout. */
  planish_region downloads; /* Pinned. */
} planish_staging;

/* One tensor's copy. */
typedef struct planish_transfer {
  void* host;
  void* device; /* As the session addresses it. */
  size_t bytes; /* 0 if there is nothing to copy. */
  char* staged; /* Its place in a pinned block, or NULL. */
} planish_transfer;

/* What a vendor's library made for a call, to use again. */
typedef struct planish_kept {
  struct planish_kept* next;
  void (*release)(planish_queue* queue, struct planish_kept* kept);
  int64_t key[16];
  void* objects[8];
  int64_t number;
} planish_kept;

typedef struct planish_recording {
  uint64_t key;
  void* graph; /* NULL until a second run has this key. */
  int64_t last_use;
} planish_recording;

enum { kMostRecordings = 8 };

/* See runtime/gpu/timing.h. */
typedef struct planish_mark {
  void* event;  /* NULL until it is first used. */
  int64_t step; /* The one that follows the event, or -1. */
} planish_mark;

enum { kMostMarks = 512 };

typedef struct planish_timing {
  planish_mark* marks; /* NULL until a run is profiled. */
  int64_t count;       /* Of the marks that are queued and not yet read. */
} planish_timing;

struct planish_gpu {
  planish_queue queue;
  bool keeps_tensors;
  planish_status failure; /* Of the last allocation. */
  planish_kernel* kernels;
  const planish_weight_buffer* weights;
  planish_buffer* buffers;
  int64_t num_buffers;
  planish_port* ports; /* Room for the inputs of any entry, and then for the outputs. */
  int64_t first_output_port;
  int64_t num_ports;
  planish_transfer* transfers; /* Room for one of each port, and for the verdicts. */
  planish_staging staging;
  planish_timing timing;
  planish_region verdicts;
  int64_t* fetched_verdicts;
  bool checks_at_once;     /* This run's sequence inputs are bad, so no check may be deferred. */
  bool is_idle;            /* The run has waited for the device, and has launched nothing since. */
  int64_t num_allocations; /* Ever. While it stays the same, none of the session's own memory has moved. */
  planish_kept* kept;
  int64_t num_kept;
  planish_recording recordings[kMostRecordings];
  int64_t num_uses; /* Of all recordings, ever. */
  int64_t arguments[6 + kPlanishMostArguments];
};

static inline void* address_of_slot(int64_t slot) {
  return (void*)(slot << kOffsetBits); /* NOLINT(performance-no-int-to-ptr) */
}

static inline planish_place place_of(const planish_gpu* gpu, const void* address) {
  const uintptr_t slot = (uintptr_t)address >> kOffsetBits;
  const int64_t offset = (intptr_t)address & ((INT64_C(1) << kOffsetBits) - 1);
  if (slot == kWeightsSlot && gpu->weights) return place_of_weight(gpu->weights, offset);
  return (planish_place){gpu->buffers[slot].start.buffer, gpu->buffers[slot].start.offset + offset};
}

/* For a driver that has addresses. */
static inline void* device_address(const planish_gpu* gpu, const void* address) {
  const planish_place place = place_of(gpu, address);
  return (char*)place.buffer + place.offset;
}

planish_status planish_rt_gpu_create(planish_session* session, const planish_session_options* options);
/* Releases all that was allocated through the session's `memory`, too. */
void planish_rt_gpu_destroy(planish_session* session);

void planish_rt_gpu_enter(planish_session* session);
planish_status planish_rt_gpu_wait(planish_session* session);
/* Waits, after a failure too, so that nothing still uses the caller's memory. Returns `status` unless waiting fails. */
planish_status planish_rt_gpu_leave(planish_session* session, planish_status status);

/* Generated code calls the next three. The session has room for the words that one call takes or gives. */
int64_t* planish_rt_arguments(planish_session* session);
/* Takes the blocks on x, y and z, the threads likewise, the kernel's buffers and its numbers. */
int64_t planish_rt_launch(planish_session* session, int64_t number);
/* Gives the bytes at an address of the device. */
int64_t planish_rt_fetch(planish_session* session, const void* from, int64_t bytes);

/* The kept objects with this `release` and key, zeroed if they are new. NULL if memory is out. */
planish_kept* planish_rt_keep(planish_gpu* gpu, void (*release)(planish_queue*, planish_kept*), const void* key,
                              size_t key_bytes);
