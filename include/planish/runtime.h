/* libplanish_runtime's C interface: finds compiled models at run time. See abi.h for what to do with them. */
#ifndef PLANISH_RUNTIME_H
#define PLANISH_RUNTIME_H

#include "planish/abi.h"

#pragma GCC visibility push(default)
#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-*) */

typedef struct planish_library planish_library;

/* Both return NULL on failure. Opening runs the library's code, so it must be one that you trust. */
planish_library* planish_library_open(const char* path);
planish_library* planish_library_open_bytes(const void* bytes, size_t size);
const planish_api* planish_library_api(const planish_library* library);
/* Destroy its models first. Closing NULL does nothing. */
void planish_library_close(planish_library* library);

/* The system libraries in this process, in the order of loading. NULL after the last. */
const planish_api* planish_system_library_at(size_t index);
/* NULL if none has that name. */
const planish_api* planish_system_library(const char* name);

/* For planish_model_options: makes libraries that were opened separately share one pool of threads. */
const planish_host* planish_runtime_host(void);

/* Why this thread's last call of the functions above returned NULL. */
const char* planish_runtime_last_error(void);

/* NOLINTEND(modernize-*) */

#ifdef __cplusplus
}
#endif
#pragma GCC visibility pop

#endif /* PLANISH_RUNTIME_H */
