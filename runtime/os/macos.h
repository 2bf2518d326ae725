/* The part of libc.h that is particular to macOS on arm64. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { kMonotonicClock = 8, kSetSignalMask = 3 };
typedef unsigned long thread_key;

long sysconf(int name);
enum { kProcessorsOnline = 58 };
int sysctlbyname(const char* name, void* value, size_t* size, void* new_value, size_t new_size);

/* Room for a mutex or a condition. */
typedef struct {
  int64_t words[8];
} thread_object;
int pthread_mutex_init(thread_object* mutex, const void* attributes);
int pthread_mutex_lock(thread_object* mutex);
int pthread_mutex_unlock(thread_object* mutex);
int pthread_cond_init(thread_object* condition, const void* attributes);
int pthread_cond_wait(thread_object* condition, thread_object* mutex);
int pthread_cond_broadcast(thread_object* condition);
int pthread_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void));
