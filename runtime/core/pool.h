#pragma once

#include "planish/abi.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { kPlanishMaxThreads = 256 }; /* NOLINT(performance-enum-size) */

/* The library's own planish_host::parallel_for. Any number of threads may call it at once. It is exported, so that
 * the models that a program links all use the first one's pool: its contract can never change. */
__attribute__((visibility("default"))) void planish_shared_parallel_for(void* unused, planish_task task, void* closure,
                                                                        int64_t count, int64_t threads);

#ifdef __cplusplus
}
#endif
