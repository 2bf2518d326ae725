/* What is behind the two opaque handles of the C interface. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "runtime/core/error.h"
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

enum { kPlanishMostCheckpoints = 64 };

typedef struct planish_checkpoint {
  int64_t length;
  bool is_fork;
  planish_region slot; /* The parts of slot 0, end to end. It stays allocated when the checkpoint is dropped. */
} planish_checkpoint;

/* The arrays have room for any entry, and describe the selected one. */
struct planish_session {
  const planish_model* model;
  const planish_program* program;
  const planish_entry* entry;
  planish_gpu* gpu;    /* NULL on a CPU. */
  planish_host memory; /* Allocates where the kernels run. */
  const char* weights; /* The parameters, in that memory. */

  bool* input_is_set;
  int64_t* input_shapes;  /* End to end. */
  int64_t* output_shapes; /* End to end: those of the last run, then those of the plan. */
  int64_t* sizes;
  planish_span* temporaries;
  void** buffers;
  planish_region* callers_memory; /* For each temporary; set for the outputs that the caller has placed. */

  char* arena;
  size_t arena_capacity;
  bool arena_is_callers;
  size_t arena_used;
  planish_region* growing; /* The memory of temporaries whose size depends on data. */
  int64_t num_growing;     /* None after these has been used. */
  size_t* separate_bytes;  /* With PLANISH_SESSION_SEPARATE_BUFFERS, the size of each buffer's own allocation. */

  planish_region* states; /* As planish_model_info lists them. Each may have room beyond its pool's size. */
  int64_t pool_sizes[kPlanishPools];
  int64_t pool_rooms[kPlanishPools]; /* Every state of a pool has memory for this many. */
  uint8_t* holders[kPlanishPools];   /* A planish_holder for each of the first `num_holders` pages or slots. */
  int64_t num_holders[kPlanishPools];
  int64_t sequence_length; /* Of the session's own sequence. */
  int64_t* counting;       /* The numbers below `num_counting`, and then as many zeros: its sequence inputs. */
  int64_t num_counting;
  int64_t* window_table; /* The window page of each of its first `num_window_blocks` blocks, or -1. */
  int64_t num_window_blocks;
  planish_checkpoint checkpoints[kPlanishMostCheckpoints]; /* By rising length. */
  int64_t num_checkpoints;

  bool planned; /* `sizes` and `temporaries` match the inputs and the state. */
  bool has_outputs;
  atomic_bool cancelled;
  bool committing;      /* The run has succeeded, so a cancellation is left for the next. */
  double* step_seconds; /* Set during a profiled run. */
  int64_t step;         /* The one being timed, or -1. */
  int64_t step_started;
  int64_t runs;
  int64_t window;  /* The longest among the states if the session has PLANISH_SESSION_WINDOW_POOL, and otherwise 0. */
  bool repeatable; /* The session has the flag kPlanishSessionRepeatable. */
};

/* Where tensor `index` starts in an array that holds all shapes end to end. */
static inline int64_t axes_before(const planish_tensor_info* const* tensors, int64_t index) {
  int64_t axes = 0;
  for (int64_t i = 0; i < index; ++i) axes += tensors[i]->ndim;
  return axes;
}

static inline int64_t blocks_for(int64_t positions) {
  return (positions + kPlanishPagePositions - 1) / kPlanishPagePositions;
}

/* The pool that a caller's number means in this session. */
static inline int64_t actual_pool(const planish_session* session, int64_t pool) {
  return pool == PLANISH_WINDOW_PAGES && session->window == 0 ? PLANISH_PAGES : pool;
}
static inline int64_t pool_of(const planish_session* session, const planish_state_info* state) {
  return state->window > 0 && session->window > 0 ? PLANISH_WINDOW_PAGES : state->pool;
}

/* The index of the input that has a role such as kPlanishPositions, or -1. Slots are a vector, and a table is not. */
static inline int64_t find_sequence_input(const planish_entry* entry, int role) {
  const int64_t first = entry->first_sequence_input;
  if (role < kPlanishSequenceSlots) return first < entry->num_inputs ? first + role : -1;
  for (int64_t index = first + kPlanishSequenceSlots; index < entry->num_inputs; ++index) {
    if ((entry->inputs[index]->ndim == 1) == (role == kPlanishSequenceSlots)) return index;
  }
  return -1;
}

/* The parts of `buffers`, which starts with the inputs. */
static inline void** weight_buffers(const planish_session* session) {
  return session->buffers + session->entry->num_inputs;
}
static inline void** temporary_buffers(const planish_session* session) {
  return weight_buffers(session) + session->entry->num_weights;
}
static inline void** import_buffers(const planish_session* session) {
  return temporary_buffers(session) + session->entry->num_temporaries;
}
static inline void** state_buffers(const planish_session* session) {
  return import_buffers(session) + session->entry->num_imports;
}
static inline int64_t count_buffers(const planish_entry* entry) {
  return entry->num_inputs + entry->num_weights + entry->num_temporaries + entry->num_imports + entry->num_states;
}

/* The greatest `count` of any of the program's entries. */
static inline int64_t most_of(const planish_program* program, int64_t (*count)(const planish_entry*)) {
  int64_t most = 0;
  for (int64_t i = 0; i < program->info->num_entries; ++i) {
    if (count(program->entries[i]) > most) most = count(program->entries[i]);
  }
  return most;
}
static inline int64_t count_inputs(const planish_entry* entry) { return entry->num_inputs; }
static inline int64_t count_outputs(const planish_entry* entry) { return entry->info->num_outputs; }

static inline planish_status no_room_for(const planish_tensor_info* output, size_t room, int64_t bytes) {
  return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "output '%s' has room for %zu bytes, and these inputs give %ld",
                         output->name, room, bytes);
}
