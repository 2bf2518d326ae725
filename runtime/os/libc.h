/* All that the runtime uses of the C library, declared by hand so that it compiles for any target without a sysroot.
 * The values hold on Linux for x86-64 and AArch64, and on macOS for arm64. src/codegen/system_stubs.cpp gives each
 * function's version in glibc. */
#pragma once

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

/* NOLINTBEGIN(bugprone-reserved-identifier) */

void* calloc(size_t count, size_t size);
void* aligned_alloc(size_t alignment, size_t size);
void free(void* memory);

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

#ifdef __APPLE__

enum { kMonotonicClock = 8, kSetSignalMask = 3 };
typedef unsigned long thread_key;

long sysconf(int name);
enum { kProcessorsOnline = 58 };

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

#else

enum { kMonotonicClock = 1, kSetSignalMask = 2 };
typedef unsigned thread_key;

int madvise(void* memory, size_t size, int advice);
enum { kAdviseHugePages = 14 };

int open(const char* path, int flags, ...);
long read(int file, void* to, size_t size);
int close(int file);
enum { kOpenReadOnlyCloseOnExec = 0x80000 };

int sched_getaffinity(int process, size_t size, void* mask);

unsigned long getauxval(unsigned long entry);
enum { kHardwareCapabilities = 16, kMoreHardwareCapabilities = 26 };

long syscall(long number, ...);
enum { kFutexWaitPrivate = 128, kFutexWakePrivate = 129 };
#ifdef __x86_64__
enum { kFutexCall = 202 };
#else
enum { kFutexCall = 98 };
#endif

int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void), void* library);
void __cxa_finalize(void* library);

#endif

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
