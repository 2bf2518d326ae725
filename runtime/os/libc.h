/* All that the runtime uses of the C library, declared by hand so that it compiles for any target without a sysroot.
 * What differs by platform is in that platform's header. src/compiler/codegen/system_stubs.cpp gives each function's
 * version in glibc. */
#pragma once

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __APPLE__
#include "runtime/os/macos.h"
#else
#include "runtime/os/linux.h"
#endif

/* NOLINTBEGIN(bugprone-reserved-identifier) */

void* calloc(size_t count, size_t size);
void* aligned_alloc(size_t alignment, size_t size);
void free(void* memory);

void* memcpy(void* to, const void* from, size_t size);
void* memset(void* memory, int byte, size_t size);
int memcmp(const void* a, const void* b, size_t size);
size_t strlen(const char* text);
int strcmp(const char* a, const char* b);
char* strstr(const char* text, const char* part);
char* strchr(const char* text, int character);
char* strrchr(const char* text, int character);
long strtol(const char* text, char** end, int base);
int snprintf(char* to, size_t size, const char* format, ...) __attribute__((format(printf, 3, 4)));
int vsnprintf(char* to, size_t size, const char* format, va_list arguments);

int getentropy(void* to, size_t size);

void* dlopen(const char* path, int flags);
void* dlsym(void* library, const char* name);
char* dlerror(void);
enum { kBindNow = 2 };

typedef struct {
  int64_t seconds;
  int64_t nanoseconds;
} clock_reading;
int clock_gettime(int clock, clock_reading* reading);

typedef struct {
  uint64_t bits[16];
} signal_set;
int sigfillset(signal_set* set);
int pthread_sigmask(int how, const signal_set* set, signal_set* old);

int pthread_create(unsigned long* thread, const void* attributes, void* (*start)(void*), void* argument);
int pthread_join(unsigned long thread, void** result);
int sched_yield(void);

int pthread_key_create(thread_key* key, void (*destructor)(void*));
int pthread_key_delete(thread_key key);
void* pthread_getspecific(thread_key key);
int pthread_setspecific(thread_key key, const void* value);

/* NOLINTEND(bugprone-reserved-identifier) */

static inline int64_t now_nanoseconds(void) {
  clock_reading reading;
  clock_gettime(kMonotonicClock, &reading);
  return reading.seconds * 1000000000 + reading.nanoseconds;
}
