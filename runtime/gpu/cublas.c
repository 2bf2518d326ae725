#include "runtime/gpu/loading.h"
#include "runtime/gpu/session.h"
#include "runtime/gpu/vendors.h"

#define CUBLAS_FUNCTIONS(F)                                                                                         \
  F(int, cublasCreate_v2, void**)                                                                                   \
  F(int, cublasDestroy_v2, void*)                                                                                   \
  F(int, cublasSetStream_v2, void*, void*)                                                                          \
  F(int, cublasSetMathMode, void*, int)                                                                             \
  F(const char*, cublasGetStatusString, int)                                                                        \
  F(int, cublasGemmStridedBatchedEx, void*, int, int, int, int, int, const void*, const void*, int, int, long long, \
    const void*, int, int, long long, const void*, void*, int, int, long long, int, int, int)

static struct {
  CUBLAS_FUNCTIONS(PLANISH_MEMBER)
} cublas;

enum { kCublasSumsInF32 = 68, kCublasSumsInF64 = 70, kCublasAnyAlgorithm = -1, kCublasNoNarrowReductions = 16 };

static planish_status cublas_status(int result, const char* function) {
  if (result == 0) return PLANISH_OK;
  return planish_rt_fail(PLANISH_VENDOR_ERROR, "%s failed: %s", function, cublas.cublasGetStatusString(result));
}
#define CUBLAS(function, ...) cublas_status(cublas.function(__VA_ARGS__), #function)

static void release_cublas(planish_queue* queue, planish_kept* kept) {
  (void)queue;
  if (kept->objects[0]) cublas.cublasDestroy_v2(kept->objects[0]);
}

int64_t planish_rt_cublas_matmul(planish_session* session, void* library, const planish_matmul_call* call) {
  planish_gpu* gpu = session->gpu;
  planish_kept* kept = planish_rt_keep(gpu, release_cublas, "", 0);
  if (!kept) return PLANISH_OUT_OF_MEMORY;
  if (!kept->objects[0]) {
    PLANISH_TRY(planish_rt_find_functions(library, CUBLAS_FUNCTIONS(PLANISH_NAME), &cublas, PLANISH_VENDOR_ERROR));
    PLANISH_TRY(CUBLAS(cublasCreate_v2, &kept->objects[0]));
    PLANISH_TRY(CUBLAS(cublasSetStream_v2, kept->objects[0], gpu->queue.stream));
    /* Otherwise cuBLAS may split K, and add the parts in the type of a half-float result. */
    PLANISH_TRY(CUBLAS(cublasSetMathMode, kept->objects[0], kCublasNoNarrowReductions));
  }
  static const int kTypes[] = {[kPlanishF32] = 0,   [kPlanishF64] = 1,      [kPlanishF16] = 2,
                               [kPlanishBf16] = 14, [kPlanishF16ToF32] = 2, [kPlanishBf16ToF32] = 14};
  static const float kSingles[] = {0, 1};
  static const double kDoubles[] = {0, 1};
  const int type = kTypes[call->each.type];
  const int result_type = call->each.type >= kPlanishF16ToF32 ? kTypes[kPlanishF32] : type;
  const bool is_double = call->each.type == kPlanishF64;
  const void* zero = is_double ? (const void*)&kDoubles[0] : &kSingles[0];
  const void* one = is_double ? (const void*)&kDoubles[1] : &kSingles[1];
  /* cuBLAS is column-major, so it computes the transpose: right by left. */
  return CUBLAS(cublasGemmStridedBatchedEx, kept->objects[0], call->each.transposes_right, call->each.transposes_left,
                call->each.columns, call->each.rows, call->each.depth, one, device_address(gpu, call->right), type,
                right_pitch(call), call->right_stride, device_address(gpu, call->left), type, left_pitch(call),
                call->left_stride, zero, device_address(gpu, call->result), result_type, call->each.columns,
                call->each.rows * call->each.columns, call->count, is_double ? kCublasSumsInF64 : kCublasSumsInF32,
                kCublasAnyAlgorithm);
}
