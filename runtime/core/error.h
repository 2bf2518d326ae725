#pragma once

#include "planish/abi.h"

/* Starts this thread's error message, and returns `status`. */
planish_status planish_rt_fail(planish_status status, const char* format, ...) __attribute__((format(printf, 2, 3)));
/* Adds to the message. */
void planish_rt_explain(const char* format, ...) __attribute__((format(printf, 1, 2)));

/* Fails the calling function if a pointer argument is NULL. */
#define PLANISH_REQUIRE(pointer) \
  if (!(pointer)) return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "the argument '%s' is NULL", #pointer)

/* Returns from the calling function if `call` fails. */
#define PLANISH_TRY(call)                  \
  do {                                     \
    const planish_status tried = (call);   \
    if (tried != PLANISH_OK) return tried; \
  } while (0)
