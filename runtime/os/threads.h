/* What the pool needs of an operating system: sleeping on a word, and surviving `fork` and `dlclose`. */
#pragma once

#include <stdatomic.h>

#include "runtime/os/libc.h"

#ifdef __APPLE__

/* It has no public futex. */
static thread_object sleepers_mutex;
static thread_object sleepers_condition;

static inline void reset_sleepers(void) {
  pthread_mutex_init(&sleepers_mutex, NULL);
  pthread_cond_init(&sleepers_condition, NULL);
}

static inline void sleep_while_set(atomic_uint* word) {
  pthread_mutex_lock(&sleepers_mutex);
  while (atomic_load(word)) pthread_cond_wait(&sleepers_condition, &sleepers_mutex);
  pthread_mutex_unlock(&sleepers_mutex);
}

static inline void wake_sleeper(atomic_uint* word) {
  (void)word;
  pthread_mutex_lock(&sleepers_mutex);
  pthread_cond_broadcast(&sleepers_condition);
  pthread_mutex_unlock(&sleepers_mutex);
}

static inline void call_after_fork(void (*handler)(void)) {
  reset_sleepers();
  pthread_atfork(NULL, NULL, reset_sleepers);
  pthread_atfork(NULL, NULL, handler);
}

static inline void forget_fork_handler(void) {}

#else

/* Ties the fork handler to this library. Weak, because a program's start-up files define it too. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier,misc-use-internal-linkage) */
__attribute__((weak)) void* __dso_handle = (void*)&__dso_handle;

static inline void sleep_while_set(atomic_uint* word) { syscall(kFutexCall, word, kFutexWaitPrivate, 1, NULL); }
static inline void wake_sleeper(atomic_uint* word) { syscall(kFutexCall, word, kFutexWakePrivate, 1); }

static inline void call_after_fork(void (*handler)(void)) { __register_atfork(NULL, NULL, handler, __dso_handle); }

static inline void forget_fork_handler(void) {
  if (__dso_handle) __cxa_finalize(__dso_handle);
}

#endif
