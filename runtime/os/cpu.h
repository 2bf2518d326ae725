#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Whether this CPU and its operating system support a feature, under LLVM's name for it. */
bool planish_rt_cpu_has(const char* name, size_t length);

/* How many threads can run at once, by the affinity mask and the cgroup's quota. */
int64_t planish_rt_available_cpus(void);

/* Selects IEEE arithmetic (round to nearest, subnormals kept, no traps) for this thread. Returns the mode before. */
uint64_t planish_rt_enter_strict_floats(void);
void planish_rt_restore_floats(uint64_t mode);

#ifdef __cplusplus
}
#endif
