#include "runtime/os/cpu.h"

#include "runtime/os/libc.h"

static bool is_named(const char* feature, const char* name, size_t length) {
  return strlen(feature) == length && memcmp(feature, name, length) == 0;
}

#ifdef __x86_64__

#include <cpuid.h>
#include <stdatomic.h>

enum { kLeaf1Ecx, kLeaf7Ebx, kLeaf7Ecx, kLeaf7Part1Eax, kSavedRegisters, kNumWords };
/* The registers that the operating system must save across a context switch, as bits of XCR0. */
enum { kYmmState = 0x06, kZmmState = 0xe6 };

static const struct {
  const char* name;
  int word;
  int bit;
  unsigned state;
} kFeatures[] = {
    {"sse3", kLeaf1Ecx, 0, 0},
    {"ssse3", kLeaf1Ecx, 9, 0},
    {"sse4.1", kLeaf1Ecx, 19, 0},
    {"sse4.2", kLeaf1Ecx, 20, 0},
    {"popcnt", kLeaf1Ecx, 23, 0},
    {"fma", kLeaf1Ecx, 12, kYmmState},
    {"avx", kLeaf1Ecx, 28, kYmmState},
    {"f16c", kLeaf1Ecx, 29, kYmmState},
    {"bmi", kLeaf7Ebx, 3, 0},
    {"avx2", kLeaf7Ebx, 5, kYmmState},
    {"bmi2", kLeaf7Ebx, 8, 0},
    {"avx512f", kLeaf7Ebx, 16, kZmmState},
    {"avx512dq", kLeaf7Ebx, 17, kZmmState},
    {"avx512bw", kLeaf7Ebx, 30, kZmmState},
    {"avx512vl", kLeaf7Ebx, 31, kZmmState},
    {"avx512vnni", kLeaf7Ecx, 11, kZmmState},
    {"avxvnni", kLeaf7Part1Eax, 4, kYmmState},
    {"avx512bf16", kLeaf7Part1Eax, 5, kZmmState},
};

/* Asked once, because a hypervisor takes tens of microseconds to answer CPUID. */
static unsigned cpu_word(int word) {
  static atomic_uint words[kNumWords];
  static atomic_bool known;
  if (!atomic_load(&known)) {
    unsigned a = 0;
    unsigned b = 0;
    unsigned c = 0;
    unsigned d = 0;
    if (__get_cpuid_count(7, 0, &a, &b, &c, &d)) {
      words[kLeaf7Ebx] = b;
      words[kLeaf7Ecx] = c;
      if (a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d)) words[kLeaf7Part1Eax] = a;
    }
    if (__get_cpuid(1, &a, &b, &c, &d)) words[kLeaf1Ecx] = c;
    if (words[kLeaf1Ecx] & bit_OSXSAVE) {
      __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
      words[kSavedRegisters] = a;
    }
    atomic_store(&known, true);
  }
  return words[word];
}

bool planish_rt_cpu_has(const char* name, size_t length) {
  for (size_t i = 0; i < sizeof kFeatures / sizeof *kFeatures; ++i) {
    if (!is_named(kFeatures[i].name, name, length)) continue;
    return (cpu_word(kFeatures[i].word) >> kFeatures[i].bit & 1) &&
           (cpu_word(kSavedRegisters) & kFeatures[i].state) == kFeatures[i].state;
  }
  return false;
}

uint64_t planish_rt_enter_strict_floats(void) {
  const unsigned mode = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(0x1f80);
  return mode;
}

void planish_rt_restore_floats(uint64_t mode) { __builtin_ia32_ldmxcsr((unsigned)mode); }

#else

/* AArch64's systems require NEON, and all of Apple's CPUs have the dot products. */
bool planish_rt_cpu_has(const char* name, size_t length) {
#ifdef __APPLE__
  if (is_named("dotprod", name, length)) return true;
#else
  enum { kDotProductBit = 20, kI8mmBit = 13, kBf16Bit = 14 };
  if (is_named("i8mm", name, length)) return getauxval(kMoreHardwareCapabilities) >> kI8mmBit & 1;
  if (is_named("bf16", name, length)) return getauxval(kMoreHardwareCapabilities) >> kBf16Bit & 1;
  if (is_named("dotprod", name, length)) return getauxval(kHardwareCapabilities) >> kDotProductBit & 1;
#endif
  return is_named("neon", name, length);
}

uint64_t planish_rt_enter_strict_floats(void) {
  const uint64_t mode = __builtin_arm_rsr64("fpcr");
  if (mode) __builtin_arm_wsr64("fpcr", 0);
  return mode;
}

void planish_rt_restore_floats(uint64_t mode) {
  if (mode) __builtin_arm_wsr64("fpcr", mode);
}

#endif
