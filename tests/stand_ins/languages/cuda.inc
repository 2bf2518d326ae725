// As much of CUDA C++ as generated kernels use.
#include <math.h>

#include "thread.h"

#define __global__
#define __device__
#define __forceinline__ static inline
#define __launch_bounds__(...)
#define __cvta_generic_to_shared stand_in_shared_address
#define __syncthreads() stand_in_barrier(__LINE__)
#define blockIdx stand_in_block
#define threadIdx stand_in_thread

struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }

inline unsigned __shfl_sync(unsigned members, unsigned value, int lane) {
  static StandInAsm statement = {"shfl.sync.idx.b32 %0, %0, %1, 31, %2;", "+r r r"};
  const unsigned long operands[] = {(unsigned long)&value, (unsigned)lane, members};
  stand_in_asm(&statement, operands, __builtin_return_address(0));
  return value;
}

template <class... Parameters>
void run_kernel(void (*kernel)(Parameters...), void* const* arguments) {
  struct Call {
    Call(void (*function)(Parameters...), Parameters... values) { function(values...); }
  };
  // Braces evaluate from left to right.
  Call{kernel, *static_cast<Parameters*>(*arguments++)...};
}
