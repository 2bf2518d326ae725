// As much of CUDA C++ as generated kernels use.
#include <math.h>

#include "thread.h"

#define __global__
#define __launch_bounds__(threads)
#define __shared__ static
#define __syncthreads() stand_in_barrier(__LINE__)
#define blockIdx stand_in_block
#define threadIdx stand_in_thread

inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }

// In place of the one instruction that kernels spell out.
#define IGNORE(...)
inline void warp_product(const char* text, float& d0, float& d1, float& d2, float& d3, unsigned a0, unsigned a1,
                         unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
  float* const sums[] = {&d0, &d1, &d2, &d3};
  const unsigned words[] = {a0, a1, a2, a3, b0, b1};
  stand_in_warp_product(text, sums, words);
}

template <class... Parameters>
void run_kernel(void (*kernel)(Parameters...), void* const* arguments) {
  struct Call {
    Call(void (*function)(Parameters...), Parameters... values) { function(values...); }
  };
  // Braces evaluate from left to right.
  Call{kernel, *static_cast<Parameters*>(*arguments++)...};
}
