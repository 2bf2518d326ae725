/* The C interface of libplanish_tensors, which reads tensor files of every format and needs no LLVM. See
 * docs/tensor-files.md. Any number of threads may use one file at once, until it is closed.
 *
 * The interface only grows. A struct that starts with `size` gains members at its end, and the others never change.
 * What a file hands out is valid until it is closed, except for the result of `planish_tensors_get`. */
#ifndef PLANISH_TENSORS_H
#define PLANISH_TENSORS_H

#include "planish/abi.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* NOLINTBEGIN(modernize-*,performance-enum-size) */

#define PLANISH_TENSORS_VERSION 1

/* What is wrong with a file. docs/tensor-files.md explains each. */
typedef enum planish_cause {
  PLANISH_CAUSE_NONE = 0, /* The fault is not in the file: a NULL argument, no memory, or a cancellation. */
  PLANISH_CAUSE_MISSING_FILE,
  PLANISH_CAUSE_CANNOT_OPEN,
  PLANISH_CAUSE_BAD_MAGIC,
  PLANISH_CAUSE_GIT_LFS_POINTER,
  PLANISH_CAUSE_HTML_PAGE,
  PLANISH_CAUSE_UNKNOWN_FILE_TYPE,
  PLANISH_CAUSE_UNKNOWN_VERSION,
  PLANISH_CAUSE_UNKNOWN_ELEMENT_TYPE,
  PLANISH_CAUSE_UNKNOWN_ARCHITECTURE,
  PLANISH_CAUSE_UNKNOWN_TENSOR,
  PLANISH_CAUSE_WRONG_SHAPE,
  PLANISH_CAUSE_WRONG_SIZE,
  PLANISH_CAUSE_BAD_NAME,
  PLANISH_CAUSE_TRUNCATED,
  PLANISH_CAUSE_MISSING_SHARD,
  PLANISH_CAUSE_UNSAFE_PATH,
  PLANISH_CAUSE_OVER_LIMIT,
  PLANISH_CAUSE_MALFORMED,
  PLANISH_CAUSE_UNSUPPORTED
} planish_cause;

/* No string is NULL. One that does not apply is empty. */
typedef struct planish_tensors_error {
  size_t size;
  const char* message;
  planish_cause cause;
  const char* cause_name; /* "bad_magic" */
  const char* path;
  const char* tensor; /* As the file spells it. */
} planish_tensors_error;

/* The stages come in this order. The two about a tensor repeat for each one. */
typedef enum planish_stage {
  PLANISH_HEADER_READ,
  PLANISH_MEMORY_RESERVED, /* The tensors have their memory, or their mapping of the file. */
  PLANISH_TENSOR_PART,     /* Another 64 MiB of a larger tensor have been read. */
  PLANISH_TENSOR_LOADED,   /* The tensor is number `tensors_done` of `tensor_count`, counting from 1. */
  PLANISH_DONE
} planish_stage;

typedef struct planish_progress {
  size_t size;
  planish_stage stage;
  const char* tensor; /* Empty, except in the two stages about a tensor. */
  size_t tensors_done;
  size_t tensor_count;
  uint64_t bytes_done;
  uint64_t bytes_total;
} planish_progress;

/* Is called on the thread that asked for the load, with an event that is valid during the call. Returning other than 0
 * ends the load with PLANISH_CANCELLED. */
typedef int (*planish_progress_callback)(void* user, const planish_progress* event);

/* Start from PLANISH_TENSORS_DEFAULTS. */
typedef struct planish_tensors_options {
  size_t size;
  int32_t mmap;                       /* 0 never maps the file. */
  int32_t preload;                    /* Other than 0 loads every tensor now, and not when it is asked for. */
  const char* arch;                   /* The architecture of a file older than GGUF. NULL infers it. */
  planish_progress_callback progress; /* May be NULL. A callback implies `preload`. */
  void* user;
} planish_tensors_options;

#define PLANISH_TENSORS_DEFAULTS {sizeof(planish_tensors_options), 1, 0, NULL, NULL, NULL}

typedef struct planish_stored_tensor {
  size_t size;
  const char* name;
  const char* type;    /* As `planish inspect` prints it: "f16", "q4_k". */
  planish_dtype dtype; /* Of its values: f32 for blocks and for floats of 8 bits or fewer. */
  int32_t ndim;
  const int64_t* shape;
  uint64_t nbytes; /* In the stored type. */
} planish_stored_tensor;

typedef struct planish_tensors_info {
  size_t size;
  const char* path;
  const char* container;    /* "npz", "gguf", "ggjt-v3"... */
  int64_t version;          /* The container's, or -1 if it states none. */
  const char* file_type;    /* The declared mix of types, or else the type that holds most elements. */
  const char* architecture; /* Empty unless the file is of the GGML family. */
  size_t num_tensors;
  const planish_stored_tensor* const* tensors; /* In the order of the file. */
  size_t num_notes;
  const char* const* notes; /* What the reader left out or found suspect, in words for the user. */
} planish_tensors_info;

typedef enum planish_value_kind {
  PLANISH_VALUE_BOOL,
  PLANISH_VALUE_INTEGER,
  PLANISH_VALUE_UNSIGNED, /* Above INT64_MAX: cast `integer` to uint64_t. */
  PLANISH_VALUE_REAL,
  PLANISH_VALUE_TEXT,
  PLANISH_VALUE_LIST
} planish_value_kind;

/* A value of the metadata. The members that its kind does not use are 0. */
typedef struct planish_value {
  planish_value_kind kind;
  const char* key; /* NULL for an item of a list. */
  int64_t integer;
  double real;
  const char* text; /* Ends with a NUL, but may hold others, and need not be UTF-8. */
  const struct planish_value* items;
  size_t length; /* Of the text or the list. */
} planish_value;

typedef struct planish_token {
  const char* text; /* As the text of a planish_value. */
  size_t length;
  float score; /* NaN if the file has no scores. */
} planish_token;

typedef enum planish_form {
  PLANISH_AS_VALUES,
  PLANISH_AS_STORED /* A type that has no planish_dtype comes as u8, with each row's bytes along the last axis. */
} planish_form;

/* For `planish_tensors_get`: checks no shape. */
#define PLANISH_ANY_RANK (-1)

typedef struct planish_tensors planish_tensors;

/* Why this thread's last call failed, until its next failure. A fault in a file gives PLANISH_INVALID_ARGUMENT. */
const planish_tensors_error* planish_tensors_last_error(void);

/* `path` may be a pipe, any part of a split model, a shard index or a Hugging Face folder. `options` may be NULL. */
planish_status planish_tensors_open(const char* path, const planish_tensors_options* options, planish_tensors** file);
/* The same for a file's contents, which are copied. */
planish_status planish_tensors_open_bytes(const void* bytes, size_t size, const planish_tensors_options* options,
                                          planish_tensors** file);
/* Closing NULL does nothing. */
void planish_tensors_close(planish_tensors* file);

/* NULL if `file` is. */
const planish_tensors_info* planish_tensors_describe(const planish_tensors* file);
/* Each of these three gives an array and its length. Values are sorted by key, and tokens by id. */
planish_status planish_tensors_metadata(const planish_tensors* file, const planish_value** values, size_t* count);
planish_status planish_tensors_hyperparameters(const planish_tensors* file, const planish_value** values,
                                               size_t* count);
planish_status planish_tensors_vocabulary(const planish_tensors* file, const planish_token** tokens, size_t* count);

/* Fetches a tensor that must have `ndim` axes and this shape, in which -1 matches any size. The result is dense and
 * read-only, shares the file's mapping where it can, and is valid until it is released, even if the file is closed. */
planish_status planish_tensors_get(const planish_tensors* file, const char* name, int32_t ndim, const int64_t* shape,
                                   planish_form form, const planish_tensor** tensor);
/* Releasing NULL does nothing. */
void planish_tensors_release(const planish_tensor* tensor);

/* NOLINTEND(modernize-*,performance-enum-size) */

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif /* PLANISH_TENSORS_H */
