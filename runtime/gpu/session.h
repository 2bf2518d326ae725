/* What a session has beyond a CPU's when its kernels run on a GPU.
 *
 * OpenCL's and Metal's memory has no addresses that a host could do arithmetic on. So the session makes some up: a
 * slot in its table of buffers, above 47 bits of offset. The arena, the slots, the state and the generated host program
 * use those as they would real ones. */
#pragma once

#include "runtime/core/objects.h"

/* A model's code and weights in one context. */
struct planish_resident {
  planish_resident* next;
  planish_queue queue;
  void* module;
  void* weights;
};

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
  void* downloaded;      /* Which of the two the last run filled. */
} planish_port;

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
} planish_recording;

enum { kMostRecordings = 8 };

struct planish_gpu {
  planish_queue queue;
  bool keeps_tensors;
  planish_status failure; /* Of the last allocation. */
  planish_kernel* kernels;
  planish_buffer* buffers;
  int64_t num_buffers;
  planish_port* ports;
  planish_kept* kept;
  int64_t num_kept;
  planish_recording recordings[kMostRecordings];
  int64_t num_recordings; /* Ever. */
  int64_t arguments[6 + kPlanishMostArguments];
};

static inline void* address_of_slot(int64_t slot) {
  return (void*)(slot << kOffsetBits); /* NOLINT(performance-no-int-to-ptr) */
}

static inline planish_place place_of(const planish_gpu* gpu, const void* address) {
  const planish_place start = gpu->buffers[(uintptr_t)address >> kOffsetBits].start;
  return (planish_place){start.buffer, start.offset + ((intptr_t)address & ((INT64_C(1) << kOffsetBits) - 1))};
}

/* For a driver that has addresses. */
static inline void* device_address(const planish_gpu* gpu, const void* address) {
  const planish_place place = place_of(gpu, address);
  return (char*)place.buffer + place.offset;
}

/* Finds or makes the resident for the session's queue, which it opens. */
planish_status planish_rt_settle(planish_session* session, const planish_session_options* options,
                                 const planish_resident** found);
planish_status planish_rt_upload_inputs(planish_session* session);
planish_status planish_rt_download_outputs(planish_session* session);
/* Runs the host program, or replays what it did in an earlier run. */
planish_status planish_rt_run_or_replay(planish_session* session);

/* The entry with this `release` and key, zeroed if it is new. NULL if memory is out. */
planish_kept* planish_rt_keep(planish_gpu* gpu, void (*release)(planish_queue*, planish_kept*), const void* key,
                              size_t key_bytes);
