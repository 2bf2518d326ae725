// What a compiled kernel sees of the stand-in device. It includes nothing, so that kernels compile quickly.
#pragma once

struct uint3 {  // NOLINT(readability-identifier-naming): both languages call it so.
  unsigned x, y, z;
};

extern "C" {
extern uint3 stand_in_block;
extern uint3 stand_in_thread;
void stand_in_barrier(int line);
/// `words` holds the left operand's four and the right's two.
void stand_in_warp_product(const char* type, float* const* sums, const unsigned* words);
}
