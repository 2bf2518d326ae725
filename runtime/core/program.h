/* The contract between generated code and the runtime linked beside it. Both ship in one artifact, so this may change
 * freely; only the parameter file's header and the system library's note are read apart from them. */
#pragma once

#include "runtime/gpu/driver.h"

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-*,performance-enum-size) */

typedef struct planish_span {
  int64_t offset;
  int64_t bytes;
} planish_span;

/* A function of a shared library, found when a model is created. */
typedef struct planish_import {
  const char* library;
  const char* symbol;  /* Empty for the library's handle. */
  const char* package; /* What to install if it is missing. May be empty. */
  const char* older;   /* A version of the library that serves as well. May be empty. */
} planish_import;

/* Every member is one 64-bit word, in the order that src/compiler/descriptor.cpp writes them.
 *
 * `sizes` holds the thread count, the number of earlier runs, the run's entropy, and then the value of each named size.
 * `buffers` holds the address of each input, weight, temporary, import and state, in that order. */
typedef struct planish_program {
  const planish_model_info* info;
  int64_t num_sizes;
  const int64_t* input_size_slots; /* For each axis of each input in turn, its place in `sizes`; 0 if it is fixed. */
  int64_t num_weights;
  const planish_span* weights; /* Within the parameters. */
  int64_t num_temporaries;
  const int64_t* output_temporaries;
  const void* parameters; /* NULL if they are in a file of their own. */
  int64_t parameters_size;
  uint64_t parameters_layout;
  const char* const* requirements;
  int64_t num_imports;
  const planish_import* imports;
  int64_t num_states;
  int64_t past_slot;     /* The place in `sizes` of the states' length, which `run` advances; 0 if there is none. */
  int64_t needs_entropy; /* 1 if the model draws random numbers without a seed. */
  const planish_device_code* device; /* NULL if the kernels run on the CPU. */
  const char* cpu_features;
  const struct planish_program* older; /* The same model for CPUs that lack them. May be NULL. */
  /* Writes all outputs' shapes end to end, with -1 for sizes that only `run` finds, and the temporaries' places in the
   * arena. Returns 0, or 1 plus the index of a requirement that the sizes break. */
  int64_t (*plan)(const int64_t* sizes, int64_t* output_shapes, planish_span* temporaries);
  int64_t (*run)(planish_session* session, void* const* buffers, int64_t* sizes, int64_t* output_shapes);
} planish_program;

/* A system library has an ELF note of this owner and type, which holds the 32-bit distance from the start of the note
 * to the library's planish_api. */
#define PLANISH_NOTE_OWNER "Planish"
enum { kPlanishSystemLibraryNote = 1 };

/* A session flag for the compiler's own comparisons. Every run draws the random numbers that the interpreter does. */
enum { kPlanishSessionRepeatable = 1 << 30 };

#define PLANISH_PARAMETERS_MAGIC "PLANISHP"
enum { kPlanishParametersVersion = 1 };

typedef struct planish_parameters_header {
  char magic[8];
  uint64_t version;
  uint64_t layout; /* A hash of how the weights were prepared and placed, but not of their values. */
  uint64_t size;   /* Of the whole file. */
} planish_parameters_header;

/* Called by generated code. A step returns PLANISH_OK if the run may go on. */
int64_t planish_rt_begin_step(planish_session* session, int64_t step);
/* While threads run different steps, a profile gives each its thread's share of the time `since`. Returns the time now.
 * Step -1 is none, here and above. */
int64_t planish_rt_charge_step(planish_session* session, int64_t step, int64_t since);
int64_t planish_rt_refuse(planish_session* session, int64_t requirement);
/* Finds memory for a temporary whose size the run has just found. Those with the same slot are never alive together. */
int64_t planish_rt_reserve(planish_session* session, int64_t temporary, int64_t slot, int64_t bytes,
                           int64_t keeps_contents);
/* Makes a state at least this large, and keeps its contents. */
int64_t planish_rt_grow_state(planish_session* session, int64_t state, int64_t bytes);
int64_t planish_rt_copy(planish_session* session, void* to, const void* from, int64_t bytes);
/* Without a session, the calling thread does it all. */
void planish_rt_parallel_for(planish_session* session, planish_task task, void* closure, int64_t count);

/* For a GPU. The session has room for the words that one call takes or gives. */
int64_t* planish_rt_arguments(planish_session* session);
/* Takes the blocks on x, y and z, the threads likewise, the kernel's buffers and its numbers. */
int64_t planish_rt_launch(planish_session* session, int64_t number);
/* Gives the bytes at an address of the device. */
int64_t planish_rt_fetch(planish_session* session, const void* from, int64_t bytes);

/* `sizes`: the images' batch, height, width and channels; the same of the result; then for rows and for columns in
 * turn, the kernel's size, the stride, the padding before and the padding after. Weights are OHWI. */
int64_t planish_rt_dnnl_conv2d(void* library, const float* images, const float* weights, float* result,
                               const int64_t* sizes);

/* The members of planish_api. */
const char* planish_rt_last_error(void);
planish_status planish_rt_model_create(const planish_program* program, const planish_model_options* options,
                                       planish_model** model);
void planish_rt_model_destroy(planish_model* model);
planish_status planish_rt_session_create(const planish_model* model, const planish_session_options* options,
                                         planish_session** session);
void planish_rt_session_destroy(planish_session* session);
planish_status planish_rt_find_input(const planish_model* model, const char* name, int64_t* index);
planish_status planish_rt_find_output(const planish_model* model, const char* name, int64_t* index);
planish_status planish_rt_set_input(planish_session* session, int64_t index, const planish_tensor* tensor);
planish_status planish_rt_run(planish_session* session);
planish_status planish_rt_get_output(const planish_session* session, int64_t index, planish_tensor* tensor);
planish_status planish_rt_run_profiled(planish_session* session, double* seconds);
void planish_rt_cancel(planish_session* session);
planish_status planish_rt_truncate_state(planish_session* session, int64_t length);
planish_status planish_rt_arena_size(planish_session* session, size_t* bytes);
planish_status planish_rt_set_arena(planish_session* session, void* memory, size_t bytes);
planish_status planish_rt_plan_output(planish_session* session, int64_t index, planish_tensor* tensor);
planish_status planish_rt_set_output(planish_session* session, int64_t index, void* memory, size_t bytes);

/* NOLINTEND(modernize-*,performance-enum-size) */

#ifdef __cplusplus
}
#endif
