#include "runtime/os/cpu.h"
#include "runtime/os/libc.h"
#include "runtime/os/platform.h"

#ifdef __APPLE__

/* macOS has no public futex, so all sleepers share one condition. */
static thread_object sleepers_mutex;
static thread_object sleepers_condition;

static void reset_sleepers(void) {
  pthread_mutex_init(&sleepers_mutex, NULL);
  pthread_cond_init(&sleepers_condition, NULL);
}

void planish_rt_sleep_while_set(atomic_uint* word) {
  pthread_mutex_lock(&sleepers_mutex);
  while (atomic_load(word)) pthread_cond_wait(&sleepers_condition, &sleepers_mutex);
  pthread_mutex_unlock(&sleepers_mutex);
}

void planish_rt_wake(atomic_uint* word) {
  (void)word;
  pthread_mutex_lock(&sleepers_mutex);
  pthread_cond_broadcast(&sleepers_condition);
  pthread_mutex_unlock(&sleepers_mutex);
}

void planish_rt_call_after_fork(void (*handler)(void)) {
  reset_sleepers();
  pthread_atfork(NULL, NULL, reset_sleepers);
  pthread_atfork(NULL, NULL, handler);
}

void planish_rt_forget_fork_handler(void) {}

void planish_rt_advise_huge_pages(void* memory, size_t bytes) {
  (void)memory;
  (void)bytes;
}

int64_t planish_rt_available_cpus(void) {
  const long cpus = sysconf(kProcessorsOnline);
  return cpus > 0 ? cpus : 1;
}

#endif
