/* All that the runtime uses of glibc, declared by hand so that it compiles for any target without a sysroot.
 * The values hold on Linux for x86-64 and AArch64. src/codegen/system_stubs.cpp gives each function's version. */
#pragma once

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

/* NOLINTBEGIN(bugprone-reserved-identifier) */

void* calloc(size_t count, size_t size);
void* aligned_alloc(size_t alignment, size_t size);
void free(void* memory);
int madvise(void* memory, size_t size, int advice);
enum { kAdviseHugePages = 14 };

void* memcpy(void* to, const void* from, size_t size);
int memcmp(const void* a, const void* b, size_t size);
size_t strlen(const char* text);
int strcmp(const char* a, const char* b);
char* strstr(const char* text, const char* part);
char* strchr(const char* text, int character);
char* strrchr(const char* text, int character);
long strtol(const char* text, char** end, int base);
int snprintf(char* to, size_t size, const char* format, ...) __attribute__((format(printf, 3, 4)));
int vsnprintf(char* to, size_t size, const char* format, va_list arguments);

void* dlopen(const char* path, int flags);
void* dlsym(void* library, const char* name);
char* dlerror(void);
enum { kBindNow = 2 };

int open(const char* path, int flags, ...);
long read(int file, void* to, size_t size);
int close(int file);
enum { kOpenReadOnlyCloseOnExec = 0x80000 };

typedef struct {
  int64_t seconds;
  int64_t nanoseconds;
} clock_reading;
int clock_gettime(int clock, clock_reading* reading);
enum { kMonotonicClock = 1 };

typedef struct {
  uint64_t bits[16];
} signal_set;
int sigfillset(signal_set* set);
int pthread_sigmask(int how, const signal_set* set, signal_set* old);
enum { kSetSignalMask = 2 };

int pthread_create(unsigned long* thread, const void* attributes, void* (*start)(void*), void* argument);
int pthread_join(unsigned long thread, void** result);
int pthread_key_create(unsigned* key, void (*destructor)(void*));
int pthread_key_delete(unsigned key);
void* pthread_getspecific(unsigned key);
int pthread_setspecific(unsigned key, const void* value);
int sched_getaffinity(int process, size_t size, void* mask);
int sched_yield(void);

unsigned long getauxval(unsigned long entry);
enum { kHardwareCapabilities = 16 };

long syscall(long number, ...);
enum { kFutexWaitPrivate = 128, kFutexWakePrivate = 129 };
#ifdef __x86_64__
enum { kFutexCall = 202 };
#else
enum { kFutexCall = 98 };
#endif

int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void), void* library);
void __cxa_finalize(void* library);

/* NOLINTEND(bugprone-reserved-identifier) */

static inline int64_t now_nanoseconds(void) {
  clock_reading reading;
  clock_gettime(kMonotonicClock, &reading);
  return reading.seconds * 1000000000 + reading.nanoseconds;
}
