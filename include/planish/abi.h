/* The C interface of every library that Planish compiles.
 *
 * A library exports one function, `const planish_api* NAME_api(void)`, and everything else is reached through that
 * table. The interface only grows: members are added at the end of a struct, whose `size` tells which are present.
 * Zero any struct that you pass, and set its `size` to its sizeof. */
#ifndef PLANISH_ABI_H
#define PLANISH_ABI_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-*,performance-enum-size) */

#define PLANISH_ABI_VERSION 1

/* After anything but PLANISH_OK, `last_error` says why, and models and sessions stay usable. */
typedef enum planish_status {
  PLANISH_OK = 0,
  PLANISH_INVALID_ARGUMENT = 1,
  PLANISH_OUT_OF_MEMORY = 2,
  PLANISH_UNSUPPORTED_CPU = 3,
  PLANISH_UNSUPPORTED_DEVICE = 4,
  PLANISH_BAD_PARAMETERS = 5,
  PLANISH_CANCELLED = 6,
  PLANISH_VENDOR_ERROR = 7, /* A library that the model calls is missing, or failed. */
  PLANISH_DEVICE_ERROR = 8  /* A GPU's driver failed. The device may need a new process. */
} planish_status;

/* Type codes, device types and the next three structs have the values and layout of DLPack's. */
enum {
  PLANISH_INT = 0,
  PLANISH_UINT = 1,
  PLANISH_FLOAT = 2,
  PLANISH_BFLOAT = 4,
  PLANISH_COMPLEX = 5,
  PLANISH_BOOL = 6
};
enum { PLANISH_CPU = 1, PLANISH_CUDA = 2, PLANISH_OPENCL = 4, PLANISH_METAL = 8 };

typedef struct planish_dtype {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes; /* 1 */
} planish_dtype;

typedef struct planish_device {
  int32_t type;
  int32_t id;
} planish_device;

typedef struct planish_tensor {
  void* data; /* An address, or a cl_mem, or an MTLBuffer with shared storage. */
  planish_device device;
  int32_t ndim;
  planish_dtype dtype;
  const int64_t* shape;
  const int64_t* strides; /* In elements. NULL means dense and row-major, which inputs must be. */
  uint64_t byte_offset;
} planish_tensor;

typedef struct planish_tensor_info {
  size_t size;
  const char* name;
  int32_t ndim;
  planish_dtype dtype;
  const int64_t* shape;         /* -1 where a size is free. */
  const char* const* dim_names; /* Each size as text: "3", "batch", "(height + 1)/2". */
} planish_tensor_info;

/* One way to run a library. All entries share its weights, and a session's state. */
typedef struct planish_entry_info {
  size_t size;
  const char* name;
  int64_t num_inputs;
  const planish_tensor_info* const* inputs;
  int64_t num_outputs;
  const planish_tensor_info* const* outputs;
  int64_t num_steps;
} planish_entry_info;

/* A session's state lies in pools. A page holds `page_positions` positions of one sequence, as in a KV cache. A slot
 * holds all that a recurrent layer remembers of one sequence. A page or a slot has a part in each state of its pool,
 * such as the keys and the values of every layer. In a session with PLANISH_SESSION_WINDOW_POOL, the states that have a
 * `window` lie in the third pool and not among the pages. In any other, the third pool is the first. */
enum { PLANISH_PAGES = 0, PLANISH_SLOTS = 1, PLANISH_WINDOW_PAGES = 2 };

typedef struct planish_state_info {
  size_t size;
  const char* name;
  int32_t ndim;
  planish_dtype dtype;
  const int64_t* shape; /* Of this state's part of one page or slot. */
  int64_t bytes;        /* Of that part. */
  int64_t pool;
  int64_t window; /* With a sliding window, how many positions a row sees, its own included. Otherwise 0. */
} planish_state_info;

/* The inputs, the outputs and the steps are those of the first entry. */
typedef struct planish_model_info {
  size_t size;
  const char* name;
  int64_t num_inputs;
  const planish_tensor_info* const* inputs;
  int64_t num_outputs;
  const planish_tensor_info* const* outputs;
  const char* cpu_features; /* What the code needs, separated by commas. */
  int64_t num_steps;        /* Kernel calls in the program. A loop repeats some, and a branch skips some. */
  const char* description;  /* JSON: the target, the sizes, and what each step computes. */
  const void* attachment;   /* For a language model, a GGUF file with its tokenizer and no tensors. */
  size_t attachment_size;   /* 0 if there is none. */
  int64_t num_entries;
  const planish_entry_info* const* entries;
  int64_t num_states;
  const planish_state_info* const* states;
  int64_t page_positions;
} planish_model_info;

/* Code and weights. Immutable: any number of threads may share one. */
typedef struct planish_model planish_model;
/* The memory and state of one caller. One thread at a time, except for `cancel`. */
typedef struct planish_session planish_session;

typedef void (*planish_task)(void* closure, int64_t index, int64_t worker);

/* Services that the host may provide in place of the library's own. A NULL function keeps the library's. */
typedef struct planish_host {
  size_t size;
  void* user;
  /* Memory for tensors, aligned to their elements at least; 64 bytes is fastest. Give both functions or neither. */
  void* (*allocate)(void* user, size_t bytes);
  void (*release)(void* user, void* memory, size_t bytes);
  /* Calls `task` for each index in [0, count) and returns when all are done. Calls that overlap in time get
   * different values of `worker` from [0, threads). */
  void (*parallel_for)(void* user, planish_task task, void* closure, int64_t count, int64_t threads);
} planish_host;

typedef struct planish_model_options {
  size_t size;
  const planish_host* host; /* Copied. */
  /* The contents of a parameter file, used in place: aligned to 8 bytes (64 is fastest), and kept until the model is
   * destroyed. NULL uses the weights inside the library. */
  const void* parameters;
  size_t parameters_size;
} planish_model_options;

enum {
  /* Gives every weight and intermediate tensor an allocation of its own, so that a checking allocator sees overruns. */
  PLANISH_SESSION_SEPARATE_BUFFERS = 1,
  /* On a GPU, inputs and outputs are in its memory. Without this, outputs are copied to the host, and inputs may be in
   * either. */
  PLANISH_SESSION_DEVICE_TENSORS = 2,
  /* Gives window pages a pool and a table of their own, so that a page can be reused once the window has left it. That
   * saves memory, but the session's own sequence can then go back only a little, or to a checkpoint. */
  PLANISH_SESSION_WINDOW_POOL = 4
};

typedef struct planish_session_options {
  size_t size;
  int32_t threads; /* 0: as many as the affinity mask and the cgroup's quota allow. Results do not depend on it. */
  uint32_t flags;
  planish_device device; /* Zero: the first device of the kind that the library was compiled for. */
  void* stream;          /* A CUstream, cl_command_queue or MTLCommandQueue of that device. NULL makes one. */
} planish_session_options;

typedef struct planish_api {
  uint32_t size;
  uint32_t version;
  const planish_model_info* info;

  /* The message of this thread's last failed call. */
  const char* (*last_error)(void);

  /* Options may be NULL. Destroy a model after its sessions; destroying NULL does nothing. */
  planish_status (*model_create)(const planish_model_options* options, planish_model** model);
  void (*model_destroy)(planish_model* model);
  planish_status (*session_create)(const planish_model* model, const planish_session_options* options,
                                   planish_session** session);
  void (*session_destroy)(planish_session* session);

  /* The position of a name among the first entry's inputs or outputs, for the calls below. */
  planish_status (*find_input)(const planish_model* model, const char* name, int64_t* index);
  planish_status (*find_output)(const planish_model* model, const char* name, int64_t* index);

  /* Copies the shape but not the data, which every run reads until the input is set again. */
  planish_status (*set_input)(planish_session* session, int64_t index, const planish_tensor* tensor);
  /* On a GPU too, it returns when the outputs are ready. */
  planish_status (*run)(planish_session* session);
  /* Describes an output of the last run. Its data and shape are the session's, until the next run or set_arena. */
  planish_status (*get_output)(const planish_session* session, int64_t index, planish_tensor* tensor);

  /* As `run`, and writes each step's time to seconds[0 .. num_steps) of the selected entry. */
  planish_status (*run_profiled)(planish_session* session, double* seconds);
  /* Makes the run in progress, or else the next one, return PLANISH_CANCELLED. Safe in any thread or signal handler. */
  void (*cancel)(planish_session* session);
  /* Keeps the first `length` positions of the session's own sequence, which an entry without a block table adds to.
   * 0 resets all state, and leaves the pools empty. Recurrent state and a window pool limit the other lengths to
   * those that `find_prefix` gives. */
  planish_status (*truncate_state)(planish_session* session, int64_t length);

  /* The memory that a run needs for the inputs now set. Tensors whose size depends on data come on top of it, and
   * state is always allocated. */
  planish_status (*arena_size)(planish_session* session, size_t* bytes);
  /* Makes runs use this memory, aligned to 64 bytes, and allocate none. NULL returns to allocating. Not on a GPU. */
  planish_status (*set_arena)(planish_session* session, void* memory, size_t bytes);

  /* The type and shape that an output will have for the inputs now set. Its data is NULL, and a size that depends on
   * data is -1. */
  planish_status (*plan_output)(planish_session* session, int64_t index, planish_tensor* tensor);
  /* Makes runs write an output to this memory, which must be aligned for its type and overlap no other input or
   * output, unless it is the present of a KV cache and takes that of its past. NULL returns to the arena. */
  planish_status (*set_output)(planish_session* session, int64_t index, void* memory, size_t bytes);

  /* The position of a name in `info->entries`. */
  planish_status (*find_entry)(const planish_model* model, const char* name, int64_t* index);
  /* Makes the calls above mean this entry's inputs, outputs and run. A session starts with the first. Selecting another
   * forgets the inputs, the outputs and the memory of `set_output`, and keeps the state. */
  planish_status (*select_entry)(planish_session* session, int64_t index);

  /* How many positions the session's own sequence has. */
  planish_status (*state_length)(const planish_session* session, int64_t* length);
  /* How many pages or slots the session has. They are numbered from 0, and a new session has none. */
  planish_status (*pool_size)(const planish_session* session, int64_t pool, int64_t* count);
  /* Grows a pool to at least `count`. The old pages or slots keep their contents, and the new ones hold zeros. */
  planish_status (*pool_reserve)(planish_session* session, int64_t pool, int64_t count);
  /* Copies one page or slot over another, in every state of the pool. */
  planish_status (*pool_copy)(planish_session* session, int64_t pool, int64_t to, int64_t from);
  /* Fills one page or slot with zeros, in every state of the pool. */
  planish_status (*pool_clear)(planish_session* session, int64_t pool, int64_t index);
  /* Copy the parts that `info->states[state]` has in consecutive pages or slots, from `first` on, to or from the host's
   * memory. `bytes` is a multiple of that state's. */
  planish_status (*read_state)(planish_session* session, int64_t state, int64_t first, void* memory, size_t bytes);
  planish_status (*write_state)(planish_session* session, int64_t state, int64_t first, const void* memory,
                                size_t bytes);

  /* Lets `truncate_state` come back to the present length of the session's own sequence. If there are `most`
   * checkpoints already, from 1 to 64, the one that is likely to save the least work is dropped. A nonzero `is_fork`
   * says that sequences have parted here before. A session with neither recurrent state nor a window pool needs no
   * checkpoint, and gets none. */
  planish_status (*checkpoint_state)(planish_session* session, int64_t most, int32_t is_fork);
  /* The most positions, up to `length`, that `truncate_state` can keep. */
  planish_status (*find_prefix)(const planish_session* session, int64_t length, int64_t* kept);
  /* The window page that holds a position of the session's own sequence, or -1 if there is none any more. */
  planish_status (*find_window_page)(const planish_session* session, int64_t position, int64_t* page);
} planish_api;

/* NOLINTEND(modernize-*,performance-enum-size) */

#ifdef __cplusplus
}
#endif

#endif /* PLANISH_ABI_H */
