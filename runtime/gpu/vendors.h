/* Calls of GPU vendors' libraries. Generated code fills a struct in `planish_rt_arguments`, a word a member. */
#pragma once

#include "runtime/core/program.h"

/* NOLINTBEGIN(modernize-*,performance-enum-size) */

typedef enum planish_float_type {
  kPlanishF32,
  kPlanishF64,
  kPlanishF16,
  kPlanishBf16,
  kPlanishF16ToF32, /* The operands are halves, and the result is f32. */
  kPlanishBf16ToF32
} planish_float_type;

/* Dense, row-major matrices. The depth is never 0. */
typedef struct planish_matmul_call {
  const void* left;
  const void* right;
  void* result;
  struct {
    int64_t type;
    int64_t rows, columns, depth;
    int64_t transposes_left, transposes_right;
  } each;
  int64_t count;
  int64_t left_stride, right_stride; /* In elements. 0 if one matrix serves all. */
} planish_matmul_call;

/* NHWC, in f32. Opposite sides have the same padding. */
typedef struct planish_conv_call {
  const void* images;
  const void* weights;
  void* result;
  struct {
    int64_t batch, height, width, channels;
    int64_t result_height, result_width, filters;
    int64_t kernel[2], strides[2], padding[2];
  } sizes;
} planish_conv_call;

int64_t planish_rt_cublas_matmul(planish_session* session, void* library, const planish_matmul_call* call);
int64_t planish_rt_clblast_matmul(planish_session* session, void* library, const planish_matmul_call* call);
int64_t planish_rt_mps_matmul(planish_session* session, void* library, const planish_matmul_call* call);
/* The weights are OHWI. */
int64_t planish_rt_cudnn_conv2d(planish_session* session, void* library, const planish_conv_call* call);
/* The weights are HWIO. */
int64_t planish_rt_mps_conv2d(planish_session* session, void* library, const planish_conv_call* call);

planish_status planish_rt_opencl_clear(planish_queue* queue, planish_place place, size_t bytes);

static inline int64_t left_pitch(const planish_matmul_call* call) {
  return call->each.transposes_left ? call->each.rows : call->each.depth;
}
static inline int64_t right_pitch(const planish_matmul_call* call) {
  return call->each.transposes_right ? call->each.depth : call->each.columns;
}

/* NOLINTEND(modernize-*,performance-enum-size) */
