#include "runtime/os/cgroup.h"

#include <stdbool.h>

#include "runtime/os/libc.h"

#ifdef __linux__

/* Version 1 lists a dozen groups, and a container's have long names. */
enum { kGroupListBytes = 8192, kGroupPathBytes = 1024, kQuotaBytes = 64 };

/* Leaves `text` empty if the file cannot be read. */
static void read_text(const char* folder, const char* name, char* text, size_t capacity) {
  char path[kGroupPathBytes];
  const bool fits = snprintf(path, sizeof path, "%s/%s", folder, name) < kGroupPathBytes;
  const int file = fits ? open(path, kOpenReadOnlyCloseOnExec) : -1;
  const long length = file < 0 ? 0 : read(file, text, capacity - 1);
  text[length > 0 ? length : 0] = '\0';
  if (file >= 0) close(file);
}

static int64_t within_group(int64_t cpus, const char* folder, int version) {
  char text[kQuotaBytes];
  read_text(folder, version == 1 ? "cpu.cfs_quota_us" : "cpu.max", text, sizeof text);
  char* rest = NULL;
  const long quota = strtol(text, &rest, 10);
  if (quota <= 0) return cpus;
  if (version == 1) read_text(folder, "cpu.cfs_period_us", text, sizeof text);
  const long period = strtol(version == 1 ? text : rest, NULL, 10);
  const int64_t allowed = period > 0 ? (quota + period - 1) / period : cpus;
  return allowed < cpus ? allowed : cpus;
}

/* The tightest quota may be on any group from ours up to the top. A container may see only the top. */
static int64_t within_ancestors(int64_t cpus, const char* root, int version, const char* group) {
  char folder[kGroupPathBytes];
  snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s", root, version == 1 ? "/cpu" : "");
  const size_t top = strlen(folder);
  snprintf(folder + top, sizeof folder - top, "%s", group);
  for (;;) {
    cpus = within_group(cpus, folder, version);
    char* last = strrchr(folder + top, '/');
    if (!last) return cpus;
    *last = '\0';
  }
}

/* Ends `text` at its first `separator`, and returns what follows that. */
static char* cut_at(char* text, char separator) {
  char* found = strchr(text, separator);
  if (!found) return text + strlen(text);
  *found = '\0';
  return found + 1;
}

int64_t planish_rt_within_cgroups(const char* root, int64_t cpus) {
  char list[kGroupListBytes];
  read_text(root, "proc/self/cgroup", list, sizeof list);
  const char* group_v1 = "";
  const char* group_v2 = "";
  /* A line is "number:controller,controller:group". That of version 2 names no controller. */
  for (char* line = list; *line;) {
    char* next_line = cut_at(line, '\n');
    char* controller = cut_at(line, ':');
    const char* group = cut_at(controller, ':');
    if (!*controller) group_v2 = group;
    while (*controller) {
      char* next = cut_at(controller, ',');
      if (strcmp(controller, "cpu") == 0) group_v1 = group;
      controller = next;
    }
    line = next_line;
  }
  return within_ancestors(within_ancestors(cpus, root, 1, group_v1), root, 2, group_v2);
}

#endif
