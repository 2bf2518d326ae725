/* What each platform's file provides, beside planish_rt_available_cpus of cpu.h. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>

/* Sleeps until `word` is zero and planish_rt_wake has been called for it. May return early. */
void planish_rt_sleep_while_set(atomic_uint* word);
void planish_rt_wake(atomic_uint* word);

/* Has the child of each `fork` call `handler`, until the library is closed and calls the second function. */
void planish_rt_call_after_fork(void (*handler)(void));
void planish_rt_forget_fork_handler(void);

/* Asks that this memory, which starts and ends on a huge page's boundary, be backed by huge pages. */
void planish_rt_advise_huge_pages(void* memory, size_t bytes);
