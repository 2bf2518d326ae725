#include "runtime/os/cgroup.h"
#include "runtime/os/cpu.h"
#include "runtime/os/libc.h"
#include "runtime/os/platform.h"

#ifdef __linux__

/* Ties the fork handler to this library. Weak, because a program's start-up files define it too. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier,misc-use-internal-linkage) */
__attribute__((weak)) void* __dso_handle = (void*)&__dso_handle;

void planish_rt_sleep_while_set(atomic_uint* word) { syscall(kFutexCall, word, kFutexWaitPrivate, 1, NULL); }

void planish_rt_wake(atomic_uint* word) { syscall(kFutexCall, word, kFutexWakePrivate, 1); }

void planish_rt_call_after_fork(void (*handler)(void)) { __register_atfork(NULL, NULL, handler, __dso_handle); }

void planish_rt_forget_fork_handler(void) {
  if (__dso_handle) __cxa_finalize(__dso_handle);
}

void planish_rt_advise_huge_pages(void* memory, size_t bytes) { madvise(memory, bytes, kAdviseHugePages); }

int64_t planish_rt_available_cpus(void) {
  uint64_t mask[128] = {0};
  if (sched_getaffinity(0, sizeof mask, mask) != 0) return 1;
  int64_t cpus = 0;
  for (size_t i = 0; i < sizeof mask / sizeof *mask; ++i) cpus += __builtin_popcountll(mask[i]);
  return planish_rt_within_cgroups("", cpus);
}

#endif
