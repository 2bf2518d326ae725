/* A session's memory, on the CPU or on a GPU. */
#pragma once

#include "planish/abi.h"

/* The library's own allocator gives huge pages to what is larger than half of one. */
enum { kPlanishHugePage = 2 << 20 };

/* The library's own planish_host::allocate and release. */
void* planish_rt_allocate(void* unused, size_t bytes);
void planish_rt_release(void* unused, void* memory, size_t bytes);

/* The functions below, and all kernels, are called between these two. Leaving waits for the device, and returns
 * `status` unless that fails. */
void planish_rt_enter_device(planish_session* session);
planish_status planish_rt_leave_device(planish_session* session, planish_status status);

/* Explains why an allocation failed. */
planish_status planish_rt_out_of_memory(const planish_session* session, size_t bytes);

/* Generated code calls this too. */
int64_t planish_rt_copy(planish_session* session, void* to, const void* from, int64_t bytes);
planish_status planish_rt_clear(planish_session* session, void* memory, size_t bytes);
planish_status planish_rt_copy_to_host(planish_session* session, void* to, const void* from, size_t bytes);
planish_status planish_rt_copy_from_host(planish_session* session, void* to, const void* from, size_t bytes);
