#include "compiler/codegen/gpu/dialect.h"

namespace planish::codegen {
namespace {

constexpr Dialect kCuda{
    .kind = DeviceKind::cuda,
    .extension = "cu",
    .prelude = R"(typedef signed char i8; typedef short i16; typedef int i32; typedef long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32; typedef unsigned long u64;
typedef float f32;
#define f32_of_bits(x) __uint_as_float(x)
#define bits_of_f32(x) __float_as_uint(x)
#define AFTER_TURING (__CUDA_ARCH__ > 750)
)",
    .double_prelude = R"(typedef double f64;
#define f64_of_bits(x) __longlong_as_double((long long)(x))
#define bits_of_f64(x) __double_as_longlong(x)
)",
    .kernel = "extern \"C\" __global__ void",
    .fixed_block = "__launch_bounds__({3}{4})",
    .passing = Dialect::Passing::pointers,
    .block_index = "blockIdx.{0}",
    .thread_index = "threadIdx.{0}",
    .shared_array = "__shared__ ",
    .unaliased = "__restrict__",
    .barriers = {"__syncthreads();", "__syncthreads();"},
    .unroll = "#pragma unroll",
    .float_suffix = "f",
};

constexpr Dialect kOpenCl{
    .kind = DeviceKind::opencl,
    .extension = "cl",
    .prelude = R"(#pragma OPENCL FP_CONTRACT OFF
typedef char i8; typedef short i16; typedef int i32; typedef long i64;
typedef uchar u8; typedef ushort u16; typedef uint u32; typedef ulong u64;
typedef float f32;
#define f32_of_bits(x) as_float((u32)(x))
#define bits_of_f32(x) as_uint(x)
)",
    .double_prelude = R"(#ifndef cl_khr_fp64
#error the model computes in f64, which this device lacks
#endif
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#define f64_of_bits(x) as_double((u64)(x))
#define bits_of_f64(x) as_ulong(x)
)",
    .kernel = "__kernel void",
    .fixed_block = "__attribute__((reqd_work_group_size({0}, {1}, {2})))",
    .passing = Dialect::Passing::offsets,
    .block_index = "get_group_id({1})",
    .thread_index = "get_local_id({1})",
    .device_space = "__global ",
    .shared_space = "__local ",
    .shared_array = "__local ",
    .barriers = {"barrier(CLK_LOCAL_MEM_FENCE);", "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"},
};

// Metal lacks log1p and expm1. The prelude's versions divide out the rounding of 1 + x, which leaves an error of a few
// ulps.
constexpr Dialect kMetal{
    .kind = DeviceKind::metal,
    .extension = "metal",
    .prelude = R"(#include <metal_stdlib>
using namespace metal;
#pragma METAL fp contract(off)
#pragma STDC FP_CONTRACT OFF
typedef int8_t i8; typedef int16_t i16; typedef int32_t i32; typedef int64_t i64;
typedef uint8_t u8; typedef uint16_t u16; typedef uint32_t u32; typedef uint64_t u64;
typedef float f32;
#define f32_of_bits(x) as_type<f32>((u32)(x))
#define bits_of_f32(x) as_type<u32>(x)
inline f32 expm1_(f32 x) {
  const f32 y = exp(x);
  return y == 1.0f ? x : fabs(x) < 1.0f ? (y - 1.0f) * x / log(y) : y - 1.0f;
}
inline f32 log1p_(f32 x) {
  const f32 y = 1.0f + x;
  return y == 1.0f ? x : fabs(x) < 1.0f ? log(y) * x / (y - 1.0f) : log(y);
}
)",
    .kernel = "kernel void",
    .fixed_block = "[[max_total_threads_per_threadgroup({3})]]",
    .passing = Dialect::Passing::structure,
    .builtins =
        "uint3 block_index [[threadgroup_position_in_grid]], "
        "uint3 thread_index [[thread_position_in_threadgroup]]",
    .block_index = "block_index.{0}",
    .thread_index = "thread_index.{0}",
    .device_space = "device ",
    .shared_space = "threadgroup ",
    .private_space = "thread ",
    .shared_array = "threadgroup ",
    .barriers = {"threadgroup_barrier(mem_flags::mem_threadgroup);",
                 "threadgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device);"},
    .unroll = "#pragma unroll",
    .lacks_functions_near_zero = true,
};

}  // namespace

const Dialect& dialect_of(DeviceKind kind) {
  if (kind == DeviceKind::cuda) return kCuda;
  return kind == DeviceKind::opencl ? kOpenCl : kMetal;
}

}  // namespace planish::codegen
