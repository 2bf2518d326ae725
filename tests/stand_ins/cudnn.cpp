// libcudnn.so.9, against NVIDIA's own header.
#include <cudnn.h>

#include "stand_ins/cuda_stream.h"

using stand_in::require;

struct cudnnContext {
  CUstream stream;
};
struct cudnnTensorStruct {
  std::array<std::int64_t, 4> nhwc;
};
struct cudnnFilterStruct {
  std::array<std::int64_t, 4> ohwi;
};
struct cudnnConvolutionStruct {
  std::array<std::int64_t, 2> padding;
  std::array<std::int64_t, 2> strides;
  cudnnMathType_t math;
};

namespace {

constexpr cudnnConvolutionFwdAlgo_t kAlgorithm = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;

template <class T>
cudnnStatus_t make(const char* function, T** made) {
  const auto held = stand_in::enter_cuda(function);
  stand_in::count("descriptors", 1);
  *made = new T();
  return CUDNN_STATUS_SUCCESS;
}

template <class T>
cudnnStatus_t destroy(const char* function, T* object) {
  const auto held = stand_in::enter_cuda(function);
  stand_in::count("descriptors", -1);
  delete object;
  return CUDNN_STATUS_SUCCESS;
}

std::size_t workspace_for(cudnnTensorDescriptor_t result) { return 64 * result->nhwc[1]; }

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cudnnStatus_t cudnnCreate(cudnnHandle_t* made) { return make(__func__, made); }
cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* made) { return make(__func__, made); }
cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* made) { return make(__func__, made); }
cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t* made) { return make(__func__, made); }
cudnnStatus_t cudnnDestroy(cudnnHandle_t object) { return destroy(__func__, object); }
cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t object) { return destroy(__func__, object); }
cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t object) { return destroy(__func__, object); }
cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t object) {
  return destroy(__func__, object);
}
const char* cudnnGetErrorString(cudnnStatus_t /*status*/) { return "the stand-in refuses"; }

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t tensor, cudnnTensorFormat_t format,
                                         cudnnDataType_t type, int n, int c, int h, int w) {
  require(format == CUDNN_TENSOR_NHWC && type == CUDNN_DATA_FLOAT, "an unexpected tensor");
  tensor->nhwc = {n, h, w, c};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetFilter4dDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int k, int c, int h, int w) {
  require(format == CUDNN_TENSOR_NHWC && type == CUDNN_DATA_FLOAT, "an unexpected filter");
  filter->ohwi = {k, h, w, c};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t window, int pad_h, int pad_w, int u, int v,
                                              int dilation_h, int dilation_w, cudnnConvolutionMode_t mode,
                                              cudnnDataType_t type) {
  require(dilation_h == 1 && dilation_w == 1 && mode == CUDNN_CROSS_CORRELATION && type == CUDNN_DATA_FLOAT,
          "an unexpected window");
  *window = {{pad_h, pad_w}, {u, v}, CUDNN_DEFAULT_MATH};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t window, cudnnMathType_t math) {
  window->math = math;
  return CUDNN_STATUS_SUCCESS;
}

/// The first cannot be used, and the next two round more than a sum of products does.
cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t /*handle*/, cudnnTensorDescriptor_t /*images*/,
                                                     cudnnFilterDescriptor_t /*weights*/,
                                                     cudnnConvolutionDescriptor_t /*window*/,
                                                     cudnnTensorDescriptor_t /*result*/, int room, int* count,
                                                     cudnnConvolutionFwdAlgoPerf_t* candidates) {
  require(room >= 4, "there is no room for the algorithms");
  candidates[0] = {CUDNN_CONVOLUTION_FWD_ALGO_DIRECT, CUDNN_STATUS_NOT_SUPPORTED};
  candidates[1] = {CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED, CUDNN_STATUS_SUCCESS};
  candidates[2] = {CUDNN_CONVOLUTION_FWD_ALGO_FFT, CUDNN_STATUS_SUCCESS};
  candidates[3] = {kAlgorithm, CUDNN_STATUS_SUCCESS};
  *count = 4;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t /*handle*/, cudnnTensorDescriptor_t /*images*/,
                                                      cudnnFilterDescriptor_t /*weights*/,
                                                      cudnnConvolutionDescriptor_t /*window*/,
                                                      cudnnTensorDescriptor_t result,
                                                      cudnnConvolutionFwdAlgo_t /*algorithm*/, size_t* bytes) {
  *bytes = workspace_for(result);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t images,
                                      const void* x, cudnnFilterDescriptor_t weights, const void* w,
                                      cudnnConvolutionDescriptor_t window, cudnnConvolutionFwdAlgo_t algorithm,
                                      void* workspace, size_t workspace_bytes, const void* beta,
                                      cudnnTensorDescriptor_t result, void* y) {
  const auto held = stand_in::enter_cuda(__func__);
  require(*static_cast<const float*>(alpha) == 1 && *static_cast<const float*>(beta) == 0, "unexpected factors");
  require(algorithm == kAlgorithm && window->math == CUDNN_FMA_MATH,
          "the algorithm is not a plain sum, or may use TF32");
  require(workspace_bytes >= workspace_for(result) && stand_in::owner_of(workspace, workspace_bytes),
          "the workspace is too small");
  require(weights->ohwi[0] == result->nhwc[3] && weights->ohwi[3] == images->nhwc[3], "the channels disagree");
  const stand_in::Convolution sizes{images->nhwc,    result->nhwc,    {weights->ohwi[1], weights->ohwi[2]},
                                    window->strides, window->padding, false};
  handle->stream->work.emplace_back([=] { convolve(sizes, x, w, y); });
  return CUDNN_STATUS_SUCCESS;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
