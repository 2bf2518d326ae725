/* Vendors' libraries, whose functions are declared by hand so that compiling needs none of their files. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "runtime/core/error.h"
#include "runtime/os/libc.h"

/* A library's functions are listed as F(result, name, parameters...). These make a struct, and its members' names. */
#define PLANISH_MEMBER(result, name, ...) result (*name)(__VA_ARGS__); /* NOLINT(bugprone-macro-parentheses) */
#define PLANISH_NAME(result, name, ...) #name "\0"

/* Fills `table` with the functions in `names`, unless it is filled already. Safe in any thread. */
planish_status planish_rt_find_functions(void* library, const char* names, void* table, planish_status failure);
/* The same for a driver, which is opened first and never closed. `advice` says how to get it. */
planish_status planish_rt_load_driver(const char* path, const char* advice, const char* names, void* table);

static inline void lock_flag(atomic_bool* flag) {
  while (atomic_exchange(flag, true)) sched_yield();
}
static inline void unlock_flag(atomic_bool* flag) { atomic_store(flag, false); }
