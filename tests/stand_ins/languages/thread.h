// What a compiled kernel sees of the stand-in device. It includes nothing, so that kernels compile quickly.
#pragma once

struct uint3 {  // NOLINT(readability-identifier-naming): both languages call it so.
  unsigned x, y, z;
};

/// One `asm` statement of a CUDA kernel.
struct StandInAsm {
  const char* text;
  const char* constraints;  ///< Two characters for each operand: "=f", "+r", or " l" for an input.
  void* decoded;            ///< Null until it first runs.
};

extern "C" {
extern uint3 stand_in_block;
extern uint3 stand_in_thread;
void stand_in_barrier(int line);
/// `operands` has the address of each output and the bits of each input. `caller` tells apart the uses of a function.
void stand_in_asm(StandInAsm* statement, const unsigned long* operands, const void* caller);
/// The next of the block's arrays. Every thread declares the same ones in the same order.
void* stand_in_shared_array(unsigned long bytes);
void* stand_in_dynamic_shared(unsigned long alignment);
unsigned long stand_in_shared_address(const void* pointer);
}
