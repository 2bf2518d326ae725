#include "runtime/gpu/loading.h"
#include "runtime/gpu/session.h"
#include "runtime/gpu/vendors.h"

#define CLBLAST_GEMM(F, name, real)                                                                                    \
  F(int, name, int, int, int, size_t, size_t, size_t, real, void*, size_t, size_t, void*, size_t, size_t, real, void*, \
    size_t, size_t, void**, void**)
#define CLBLAST_FUNCTIONS(F)                                                                                    \
  CLBLAST_GEMM(F, CLBlastSgemm, float)                                                                          \
  CLBLAST_GEMM(F, CLBlastDgemm, double)                                                                         \
  F(int, CLBlastSconvgemm, int, size_t, size_t, size_t, size_t, size_t, size_t, size_t, size_t, size_t, size_t, \
    size_t, size_t, size_t, void*, size_t, void*, size_t, void*, size_t, void**, void**)

static struct {
  CLBLAST_FUNCTIONS(PLANISH_MEMBER)
} clblast;

enum { kClblastRowMajor = 101, kClblastAsStored = 111, kClblastCorrelation = 151 };

/* CLBlast's kernels count the elements from the start of a buffer in an int, and it does not check that they fit. */
static planish_status check_clblast_reach(planish_place place, int64_t element_bytes, int64_t count) {
  if (place.offset / element_bytes + count <= INT32_MAX) return PLANISH_OK;
  return planish_rt_fail(
      PLANISH_VENDOR_ERROR,
      "a tensor ends beyond the 2^31 elements of a buffer that CLBlast reaches; compile the model without clblast");
}

int64_t planish_rt_clblast_matmul(planish_session* session, void* library, const planish_matmul_call* call) {
  PLANISH_TRY(planish_rt_find_functions(library, CLBLAST_FUNCTIONS(PLANISH_NAME), &clblast, PLANISH_VENDOR_ERROR));
  planish_gpu* gpu = session->gpu;
  const planish_place left = place_of(gpu, call->left);
  const planish_place right = place_of(gpu, call->right);
  const planish_place result = place_of(gpu, call->result);
  const int64_t size = call->each.type == kPlanishF64 ? 8 : 4;
  const int64_t last = call->count - 1;
  PLANISH_TRY(check_clblast_reach(left, size, last * call->left_stride + call->each.rows * call->each.depth));
  PLANISH_TRY(check_clblast_reach(right, size, last * call->right_stride + call->each.depth * call->each.columns));
  PLANISH_TRY(check_clblast_reach(result, size, call->count * call->each.rows * call->each.columns));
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

int64_t planish_rt_clblast_conv2d(planish_session* session, void* library, const planish_conv_call* call) {
  PLANISH_TRY(planish_rt_find_functions(library, CLBLAST_FUNCTIONS(PLANISH_NAME), &clblast, PLANISH_VENDOR_ERROR));
  planish_gpu* gpu = session->gpu;
  const planish_place images = place_of(gpu, call->images);
  const planish_place weights = place_of(gpu, call->weights);
  const planish_place result = place_of(gpu, call->result);
  const int64_t batch = call->sizes.batch;
  const int64_t channels = call->sizes.channels;
  const int64_t filters = call->sizes.filters;
  const int64_t* kernel = call->sizes.kernel;
  PLANISH_TRY(check_clblast_reach(images, 4, batch * channels * call->sizes.height * call->sizes.width));
  PLANISH_TRY(check_clblast_reach(weights, 4, filters * channels * kernel[0] * kernel[1]));
  PLANISH_TRY(check_clblast_reach(result, 4, batch * filters * call->sizes.result_height * call->sizes.result_width));
  const int status = clblast.CLBlastSconvgemm(kClblastCorrelation, channels, call->sizes.height, call->sizes.width,
                                              kernel[0], kernel[1], call->sizes.padding[0], call->sizes.padding[1],
                                              call->sizes.strides[0], call->sizes.strides[1], 1, 1, filters, batch,
                                              images.buffer, images.offset / 4, weights.buffer, weights.offset / 4,
                                              result.buffer, result.offset / 4, &gpu->queue.stream, NULL);
  return status == 0 ? PLANISH_OK
                     : planish_rt_fail(PLANISH_VENDOR_ERROR, "CLBlast failed to convolve (error %d)", status);
}
