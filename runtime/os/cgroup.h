/* Linux's control groups, which may give a process less time than its CPUs have. */
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Lowers `cpus` to what the tightest quota allows, of version 1 or 2. `root` holds /proc and /sys, and is "" for ours.
 */
int64_t planish_rt_within_cgroups(const char* root, int64_t cpus);

#ifdef __cplusplus
}
#endif
