/* The tables by which generated code describes itself to the runtime linked beside it. Both ship in one artifact, so
 * this may change freely; only the parameter file's header and the system library's note are read apart from them. */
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

/* The first places in `sizes`. The named sizes of the entry's graph follow. */
enum {
  kPlanishThreads,
  kPlanishRunNumber,
  kPlanishEntropy,
  kPlanishPast,     /* The length of the session's own sequence, or 0 where the caller gives the positions. */
  kPlanishPoolSizes /* One for each pool. */
};

enum { kPlanishPools = 3, kPlanishPagePositions = 64, kPlanishVerdictPitch = 2 };

/* The sequence inputs, in the order in which they follow an entry's other inputs. Either of the last two may be absent.
 */
enum {
  kPlanishPositions,
  kPlanishSequences,
  kPlanishBlockTable,
  kPlanishSequenceSlots,
  kPlanishWindowTable,
  kPlanishSequenceRoles
};

typedef int64_t (*planish_host_function)(planish_session* session, void* const* buffers, int64_t* sizes,
                                         int64_t* output_shapes);

/* One temporary in the arena. It starts where the highest of those under it ends. */
typedef struct planish_placement {
  int64_t temporary;
  int64_t sized_like;    /* The temporary whose span has the size of this one, after `plan`. */
  int64_t num_under;     /* How many it takes from the entry's `under`. */
  int64_t thread_offset; /* With several threads, its place in each thread's stretch of the arena; or -1. */
} planish_placement;

/* In the next two structs every member is one 64-bit word, in the order that src/compiler/driver/descriptor.cpp writes
 * them. `buffers` holds the address of each input, weight, temporary, import and state of the entry, in that order. */
typedef struct planish_entry {
  const planish_entry_info* info;
  int64_t num_inputs; /* Any beyond the info's are sequence inputs, which the session supplies. */
  const planish_tensor_info* const* inputs;
  int64_t first_sequence_input; /* `num_inputs` if there is none. */
  int64_t num_sizes;
  const int64_t* input_size_places; /* For each axis of each input in turn, its place in `sizes`; 0 if it is fixed. */
  int64_t num_weights;
  const planish_span* weights; /* Within the parameters. */
  int64_t num_temporaries;
  const int64_t* output_temporaries;
  int64_t num_placements;
  const planish_placement* placements; /* Each comes after those under it. */
  const int64_t* under;                /* The temporaries under each of those in turn. */
  int64_t thread_pitch;                /* The bytes of one thread's stretch. */
  const char* const* requirements;
  int64_t first_import; /* Among the program's. */
  int64_t num_imports;
  int64_t num_states;
  const int64_t* states; /* The place of each in planish_model_info's. */
  int64_t needs_entropy; /* 1 if the model draws random numbers without a seed. */
  /* Writes all outputs' shapes end to end, with -1 for sizes that only `run` finds, and the bytes of each temporary
   * that is a `sized_like`. Returns 0, or 1 plus the index of a requirement that the sizes break. */
  int64_t (*plan)(const int64_t* sizes, int64_t* output_shapes, planish_span* temporaries);
  planish_host_function run;
  planish_host_function commit; /* Writes the recurrent state, once nothing else of the run can fail. */
  /* The rest are zero on a CPU. */
  int64_t num_launch_sizes;
  const int64_t* launch_sizes; /* The places of the sizes that a launch or the arena's layout depends on. */
  int64_t num_verdicts;        /* See runtime/gpu/checks.h. */
  const int64_t* verdict_temporaries;
  /* Takes the verdicts kPlanishVerdictPitch words apart. Returns what `plan` does. */
  int64_t (*judge)(const int64_t* sizes, const int64_t* verdicts);
  int64_t ignores_spare_pages; /* 1 if no result depends on pages, or columns of the block table, that no row uses. */
} planish_entry;

/* A library's code for one kind of CPU. */
typedef struct planish_program {
  const planish_model_info* info;
  const planish_entry* const* entries;
  const void* parameters; /* NULL if they are in a file of their own. */
  int64_t parameters_size;
  uint64_t parameters_layout;
  int64_t num_imports;
  const planish_import* imports;
  const planish_device_code* device; /* NULL if the kernels run on the CPU. */
  const char* cpu_features;
  const struct planish_program* older; /* The same model for CPUs that lack them. May be NULL. */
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

/* NOLINTEND(modernize-*,performance-enum-size) */

#ifdef __cplusplus
}
#endif
