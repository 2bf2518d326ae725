// libcublas.so.13, against NVIDIA's own header.
#include <cublas_v2.h>

#include <map>

#include "stand_ins/cuda_stream.h"

using stand_in::enter_cuda;
using stand_in::require;

struct cublasContext {
  CUstream stream = nullptr;
  cublasMath_t mode = CUBLAS_DEFAULT_MATH;
};

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  const auto held = enter_cuda(__func__);
  stand_in::count("handles", 1);
  *handle = new cublasContext();
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  const auto held = enter_cuda(__func__);
  stand_in::count("handles", -1);
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  handle->mode = mode;
  return CUBLAS_STATUS_SUCCESS;
}

const char* cublasGetStatusString(cublasStatus_t /*status*/) { return "the stand-in refuses"; }

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t a_operation,
                                          cublasOperation_t b_operation, int m, int n, int k, const void* alpha,
                                          const void* a, cudaDataType a_type, int lda, long long a_stride,
                                          const void* b, cudaDataType b_type, int ldb, long long b_stride,
                                          const void* beta, void* c, cudaDataType c_type, int ldc, long long c_stride,
                                          int count, cublasComputeType_t sums, cublasGemmAlgo_t algorithm) {
  using enum stand_in::Real;
  const auto held = enter_cuda(__func__);
  const auto [type, size] = std::map<cudaDataType, std::pair<stand_in::Real, int>>{
      {CUDA_R_32F, {f32, 4}},
      {CUDA_R_64F, {f64, 8}},
      {CUDA_R_16F, {f16, 2}},
      {CUDA_R_16BF, {bf16, 2}}}.at(a_type);
  const auto scalar = [is_double = type == f64](const void* at) {
    return is_double ? *static_cast<const double*>(at) : *static_cast<const float*>(at);
  };
  const bool widens = size == 2 && c_type == CUDA_R_32F;
  require(b_type == a_type && (c_type == a_type || widens) &&
              sums == (type == f64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F),
          "the types disagree");
  require(size > 2 || widens || handle->mode == CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION,
          "cuBLAS may add partial sums in half floats");
  require(scalar(alpha) == 1 && scalar(beta) == 0 && algorithm == CUBLAS_GEMM_DEFAULT && ldc == m,
          "an unexpected product");
  require(lda >= (a_operation == CUBLAS_OP_N ? m : k) && ldb >= (b_operation == CUBLAS_OP_N ? k : n),
          "a leading dimension is too small");
  for (int i = 0; i < count; ++i) {
    // Read row by row, column-major matrices are their transposes.
    const stand_in::Matrix left{static_cast<const char*>(b) + i * b_stride * size, ldb, b_operation == CUBLAS_OP_T};
    const stand_in::Matrix right{static_cast<const char*>(a) + i * a_stride * size, lda, a_operation == CUBLAS_OP_T};
    char* result = static_cast<char*>(c) + i * c_stride * (widens ? 4 : size);
    handle->stream->work.emplace_back([=] { multiply(type, left, right, widens ? f32 : type, result, n, m, k); });
  }
  return CUBLAS_STATUS_SUCCESS;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
