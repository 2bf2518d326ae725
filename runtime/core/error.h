/* Error messages, and the checks of arguments that every part of the runtime makes. */
#pragma once

#include "planish/abi.h"

#ifdef __cplusplus
extern "C" {
#endif

const char* planish_rt_last_error(void);

/* Starts this thread's error message, and returns `status`. */
planish_status planish_rt_fail(planish_status status, const char* format, ...) __attribute__((format(printf, 2, 3)));
/* Adds to the message. */
void planish_rt_explain(const char* format, ...) __attribute__((format(printf, 1, 2)));

/* Fails unless `index` is one of the `count` things of this kind that the model has. */
planish_status planish_rt_check_index(const char* kind, int64_t index, int64_t count);
/* Copies a caller's struct, which starts with its size, into this version's. What the caller lacks stays zero. */
planish_status planish_rt_read_struct(const char* type, const void* given, void* into, size_t size);

#ifdef __cplusplus
}
#endif

/* Fails the calling function if a pointer argument is NULL. */
#define PLANISH_REQUIRE(pointer) \
  if (!(pointer)) return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "the argument '%s' is NULL", #pointer)

/* Returns from the calling function if `call` fails. */
#define PLANISH_TRY(call)                  \
  do {                                     \
    const planish_status tried = (call);   \
    if (tried != PLANISH_OK) return tried; \
  } while (0)
