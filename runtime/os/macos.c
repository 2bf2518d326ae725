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

static bool ask_about_cores(int level, const char* fact, void* value, size_t size) {
  char name[64];
  snprintf(name, sizeof name, "hw.perflevel%d.%s", level, fact);
  return sysctlbyname(name, value, &size, NULL, 0) == 0;
}

/* Efficiency cores are left out, since the other threads would wait for theirs. Level 0 has the fastest cores, and on
 * some chips level 1 has fast ones too. */
int64_t planish_rt_available_cpus(void) {
  long cpus = sysconf(kProcessorsOnline);
  int32_t count = 0;
  for (int level = 1; ask_about_cores(level, "logicalcpu", &count, sizeof count); ++level) {
    char kind[64] = "";
    if (!ask_about_cores(level, "name", kind, sizeof kind - 1) || strcmp(kind, "Efficiency") == 0) cpus -= count;
  }
  return cpus > 0 ? cpus : 1;
}

#endif
