/* Preloaded, this lets a CPU with AVX2 run code for AVX-VNNI, which qemu lacks. The code runs as it was compiled, and
 * each vpdpbusd and vpdpwssd traps into a handler that computes it as Intel's manual defines it. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <ucontext.h>

/* Offsets into the XSAVE area of a signal's frame. */
enum { kLowHalves = 160, kSavedComponents = 512, kHighHalves = 576, kHighHalvesBit = 4 };

static void read_ymm(const uint8_t* saved, size_t number, void* into) {
  memcpy(into, saved + kLowHalves + 16 * number, 16);
  memcpy((uint8_t*)into + 16, saved + kHighHalves + 16 * number, 16);
}

/* Decodes the memory operand of the instruction at `code`, and moves `*next` past it. */
static const void* memory_operand(const greg_t* registers, const uint8_t* code, const uint8_t** next) {
  static const int kByNumber[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                  REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
  const int mode = code[4] >> 6;
  int base = code[4] & 7;
  greg_t address = 0;
  if (base == 4) {
    const uint8_t sib = *(*next)++;
    const int index = (sib >> 3 & 7) | (code[1] & 0x40 ? 0 : 8);
    if (index != 4) address = registers[kByNumber[index]] * (1 << (sib >> 6));
    base = sib & 7;
  }
  const int has_base = mode != 0 || base != 5;
  if (has_base) address += registers[kByNumber[base | (code[1] & 0x20 ? 0 : 8)]];
  if (mode == 1) address += (int8_t)*(*next)++;
  if (mode == 2 || !has_base) {
    int32_t displacement = 0;
    memcpy(&displacement, *next, sizeof displacement);
    *next += sizeof displacement;
    address += displacement;
  }
  if (!has_base && (code[4] & 7) == 5) address += (greg_t)*next;
  return (const void*)address; /* NOLINT(performance-no-int-to-ptr) */
}

static void emulate(int number, siginfo_t* info, void* context) {
  mcontext_t* machine = &((ucontext_t*)context)->uc_mcontext;
  const uint8_t* code = info->si_addr;
  /* Only VEX.256.66.0F38.W0 50 and 52. Any other instruction traps again, and ends the process. */
  if (code[0] != 0xc4 || (code[1] & 0x1f) != 2 || (code[2] & 0x87) != 5 || (code[3] | 2) != 0x52) {
    signal(number, SIG_DFL);
    return;
  }
  uint8_t* saved = (uint8_t*)machine->fpregs;
  if (!(saved[kSavedComponents] & kHighHalvesBit)) memset(saved + kHighHalves, 0, 256);
  saved[kSavedComponents] |= kHighHalvesBit;

  const size_t destination = (code[4] >> 3 & 7) | (code[1] & 0x80 ? 0 : 8);
  const uint8_t* next = code + 5;
  uint32_t sums[8];
  uint8_t left[32];
  int8_t right[32];
  read_ymm(saved, destination, sums);
  read_ymm(saved, ~code[2] >> 3 & 15, left);
  if (code[4] >> 6 == 3) {
    read_ymm(saved, (code[4] & 7) | (code[1] & 0x20 ? 0 : 8), right);
  } else {
    memcpy(right, memory_operand(machine->gregs, code, &next), sizeof right);
  }
  if (code[3] == 0x50) {
    for (int i = 0; i < 32; ++i) sums[i / 4] += (uint32_t)(left[i] * right[i]);
  } else {
    int16_t words[2][16];
    memcpy(words[0], left, sizeof left);
    memcpy(words[1], right, sizeof right);
    for (int i = 0; i < 16; ++i) sums[i / 2] += (uint32_t)(words[0][i] * words[1][i]);
  }
  memcpy(saved + kLowHalves + 16 * destination, sums, 16);
  memcpy(saved + kHighHalves + 16 * destination, sums + 4, 16);
  machine->gregs[REG_RIP] = (greg_t)next;
}

/* The runtime's workers would block every signal, and a blocked SIGILL is fatal. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int pthread_sigmask(int how, const sigset_t* set, sigset_t* old) {
  (void)how;
  (void)set;
  return old ? sigemptyset(old) : 0;
}

__attribute__((constructor)) static void install(void) {
  const struct sigaction action = {.sa_sigaction = emulate, .sa_flags = SA_SIGINFO};
  sigaction(SIGILL, &action, NULL);
}
