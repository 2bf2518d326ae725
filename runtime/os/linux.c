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

enum { kTextBytes = 1024 };

/* Leaves `text` empty if the file cannot be read. */
static void read_text(const char* folder, const char* name, char text[kTextBytes]) {
  snprintf(text, kTextBytes, "%s/%s", folder, name);
  const int file = open(text, kOpenReadOnlyCloseOnExec);
  const long length = file < 0 ? 0 : read(file, text, kTextBytes - 1);
  text[length > 0 ? length : 0] = '\0';
  if (file >= 0) close(file);
}

static int64_t within_quota(int64_t cpus, long quota, long period) {
  if (quota <= 0 || period <= 0) return cpus;
  const int64_t allowed = (quota + period - 1) / period;
  return allowed < cpus ? allowed : cpus;
}

static int64_t within_cgroup_v1(int64_t cpus) {
  char quota[kTextBytes];
  char period[kTextBytes];
  read_text("/sys/fs/cgroup/cpu", "cpu.cfs_quota_us", quota);
  read_text("/sys/fs/cgroup/cpu", "cpu.cfs_period_us", period);
  return within_quota(cpus, strtol(quota, NULL, 10), strtol(period, NULL, 10));
}

/* The tightest quota may be on any group from ours up to the root. */
static int64_t within_cgroup_v2(int64_t cpus) {
  static const char kRoot[] = "/sys/fs/cgroup";
  char text[kTextBytes];
  char folder[kTextBytes];
  read_text("/proc/self", "cgroup", text);
  const char* line = strstr(text, "0::");
  snprintf(folder, sizeof folder, "%s%s", kRoot, line ? line + 3 : "");
  char* end = strchr(folder, '\n');
  if (end) *end = '\0';
  while (strlen(folder) >= strlen(kRoot)) {
    read_text(folder, "cpu.max", text);
    const long quota = strtol(text, &end, 10);
    cpus = within_quota(cpus, quota, strtol(end, NULL, 10));
    *strrchr(folder, '/') = '\0';
  }
  return cpus;
}

int64_t planish_rt_available_cpus(void) {
  uint64_t mask[128] = {0};
  if (sched_getaffinity(0, sizeof mask, mask) != 0) return 1;
  int64_t cpus = 0;
  for (size_t i = 0; i < sizeof mask / sizeof *mask; ++i) cpus += __builtin_popcountll(mask[i]);
  return within_cgroup_v2(within_cgroup_v1(cpus));
}

#endif
