#include "runtime/gpu/loading.h"
#include "runtime/gpu/session.h"
#include "runtime/gpu/vendors.h"

#define CLBLAST_GEMM(F, name, real)                                                                                    \
  F(int, name, int, int, int, size_t, size_t, size_t, real, void*, size_t, size_t, void*, size_t, size_t, real, void*, \
    size_t, size_t, void**, void**)
#define CLBLAST_FUNCTIONS(F) CLBLAST_GEMM(F, CLBlastSgemm, float) CLBLAST_GEMM(F, CLBlastDgemm, double)

static struct {
  CLBLAST_FUNCTIONS(PLANISH_MEMBER)
} clblast;

enum { kClblastRowMajor = 101, kClblastAsStored = 111 };

int64_t planish_rt_clblast_matmul(planish_session* session, void* library, const planish_matmul_call* call) {
  PLANISH_TRY(planish_rt_find_functions(library, CLBLAST_FUNCTIONS(PLANISH_NAME), &clblast, PLANISH_VENDOR_ERROR));
  planish_gpu* gpu = session->gpu;
  const planish_place left = place_of(gpu, call->left);
  const planish_place right = place_of(gpu, call->right);
  const planish_place result = place_of(gpu, call->result);
  const int64_t size = call->each.type == kPlanishF64 ? 8 : 4;
  /* CLBlast scales what the result held by zero, which a NaN would survive. */
  PLANISH_TRY(planish_rt_opencl_clear(&gpu->queue, result, call->count * call->each.rows * call->each.columns * size));
  for (int64_t i = 0; i < call->count; ++i) {
#define CLBLAST(function)                                                                                           \
  clblast.function(kClblastRowMajor, kClblastAsStored + call->each.transposes_left,                                 \
                   kClblastAsStored + call->each.transposes_right, call->each.rows, call->each.columns,             \
                   call->each.depth, 1, left.buffer, left.offset / size + i * call->left_stride, left_pitch(call),  \
                   right.buffer, right.offset / size + i * call->right_stride, right_pitch(call), 0, result.buffer, \
                   result.offset / size + i * call->each.rows * call->each.columns, call->each.columns,             \
                   &gpu->queue.stream, NULL)
    const int status = size == 8 ? CLBLAST(CLBlastDgemm) : CLBLAST(CLBlastSgemm);
    if (status != 0) return planish_rt_fail(PLANISH_VENDOR_ERROR, "CLBlast failed to multiply (error %d)", status);
  }
  return PLANISH_OK;
}
