/* What is behind the two opaque handles of the C interface. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "runtime/core/program.h"

typedef struct planish_gpu planish_gpu;
typedef struct planish_resident planish_resident;

struct planish_model {
  const planish_program* program;
  planish_host host; /* With every function filled in. */
  const char* parameters;
  atomic_bool settling; /* Guards the next. */
  planish_resident* residents;
  void* imports[];
};

typedef struct planish_region {
  void* memory;
  size_t bytes;
} planish_region;

struct planish_session {
  const planish_model* model;
  const planish_program* program;
  planish_gpu* gpu;    /* NULL on a CPU. */
  planish_host memory; /* Allocates where the kernels run. */
  const char* weights; /* The parameters, in that memory. */

  bool* input_is_set;
  int64_t* input_shapes;  /* End to end. */
  int64_t* output_shapes; /* End to end: those of the last run, then those of the plan. */
  int64_t* sizes;         /* The thread count first. */
  planish_span* temporaries;
  void** buffers;
  planish_region* callers_memory; /* For each temporary; set for the outputs that the caller has placed. */

  char* arena;
  size_t arena_capacity;
  bool arena_is_callers;
  size_t arena_used;
  planish_region* slots;  /* The memory of temporaries whose size depends on data. */
  int64_t num_slots;      /* None after these has been used. */
  size_t* separate_bytes; /* With PLANISH_SESSION_SEPARATE_BUFFERS, the size of each buffer's own allocation. */

  planish_region* states;
  int64_t state_length;

  bool planned; /* `sizes` and `temporaries` match the inputs. */
  bool has_outputs;
  atomic_bool cancelled;
  double* step_seconds; /* Set during a profiled run. */
  int64_t step;         /* The one being timed, or -1. */
  int64_t step_started;
  int64_t runs;
  bool repeatable; /* It has the flag kPlanishSessionRepeatable. */
};

/* Copies a caller's struct, which starts with its size, into this version's. What the caller lacks stays zero. */
planish_status planish_rt_read_struct(const char* type, const void* given, void* into, size_t size);

/* Where tensor `index` starts in an array that holds all shapes end to end. */
static inline int64_t axes_before(const planish_tensor_info* const* tensors, int64_t index) {
  int64_t axes = 0;
  for (int64_t i = 0; i < index; ++i) axes += tensors[i]->ndim;
  return axes;
}

/* Binds the named sizes to the inputs' shapes, and lays out the arena. */
planish_status planish_rt_plan(planish_session* session);
/* Finds memory for the plan, and points `buffers` at it. */
planish_status planish_rt_place_buffers(planish_session* session);
void planish_rt_release_slots(planish_session* session);
void planish_rt_release_states(planish_session* session);
planish_status planish_rt_out_of_memory(const planish_session* session, size_t bytes);
planish_status planish_rt_no_room_for(const planish_tensor_info* output, size_t room, int64_t bytes);
planish_status planish_rt_output_too_large(const planish_session* session, int64_t temporary, int64_t bytes);
void planish_rt_release_buffers(planish_session* session);
planish_status planish_rt_run_program(planish_session* session);

/* Where a session on a GPU differs. The arguments have been checked as far as a CPU's are. */
planish_status planish_rt_gpu_create(planish_session* session, const planish_session_options* options);
/* Releases all that was allocated through `memory`, too. */
void planish_rt_gpu_destroy(planish_session* session);
planish_status planish_rt_gpu_set_input(planish_session* session, int64_t index, const planish_tensor* tensor);
planish_status planish_rt_gpu_set_output(planish_session* session, int64_t index, void* memory, size_t bytes);
/* Turns the address in `tensor`, which may be NULL, into what the caller can use. */
void planish_rt_gpu_locate_output(const planish_session* session, int64_t index, planish_tensor* tensor);
planish_status planish_rt_gpu_run(planish_session* session);
planish_status planish_rt_gpu_wait(planish_session* session);
planish_status planish_rt_gpu_copy(planish_session* session, void* to, const void* from, int64_t bytes);
/* Why an allocation failed. The message is set already. */
planish_status planish_rt_gpu_failure(const planish_session* session);
void planish_rt_release_residents(planish_model* model);
