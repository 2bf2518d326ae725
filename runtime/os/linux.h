/* The part of libc.h that is particular to Linux, on x86-64 and AArch64. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* NOLINTBEGIN(bugprone-reserved-identifier) */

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

/* NOLINTEND(bugprone-reserved-identifier) */
