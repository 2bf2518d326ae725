#include "runtime/gpu/loading.h"
#include "runtime/gpu/session.h"
#include "runtime/gpu/vendors.h"

/* cudnnConvolutionFwdAlgoPerf_t */
typedef struct {
  int algorithm;
  int status;
  float milliseconds;
  size_t memory;
  int determinism;
  int math;
  int reserved[3];
} cudnn_candidate;

#define CUDNN_FUNCTIONS(F)                                                                                       \
  F(int, cudnnCreate, void**)                                                                                    \
  F(int, cudnnDestroy, void*)                                                                                    \
  F(int, cudnnSetStream, void*, void*)                                                                           \
  F(const char*, cudnnGetErrorString, int)                                                                       \
  F(int, cudnnCreateTensorDescriptor, void**)                                                                    \
  F(int, cudnnSetTensor4dDescriptor, void*, int, int, int, int, int, int)                                        \
  F(int, cudnnDestroyTensorDescriptor, void*)                                                                    \
  F(int, cudnnCreateFilterDescriptor, void**)                                                                    \
  F(int, cudnnSetFilter4dDescriptor, void*, int, int, int, int, int, int)                                        \
  F(int, cudnnDestroyFilterDescriptor, void*)                                                                    \
  F(int, cudnnCreateConvolutionDescriptor, void**)                                                               \
  F(int, cudnnSetConvolution2dDescriptor, void*, int, int, int, int, int, int, int, int)                         \
  F(int, cudnnSetConvolutionMathType, void*, int)                                                                \
  F(int, cudnnDestroyConvolutionDescriptor, void*)                                                               \
  F(int, cudnnGetConvolutionForwardAlgorithm_v7, void*, void*, void*, void*, void*, int, int*, cudnn_candidate*) \
  F(int, cudnnGetConvolutionForwardWorkspaceSize, void*, void*, void*, void*, void*, int, size_t*)               \
  F(int, cudnnConvolutionForward, void*, const void*, void*, const void*, void*, const void*, void*, int, void*, \
    size_t, const void*, void*, void*)

static struct {
  CUDNN_FUNCTIONS(PLANISH_MEMBER)
} cudnn;

enum { kCudnnF32 = 0, kCudnnChannelsLast = 1, kCudnnCorrelation = 1, kCudnnNoTf32 = 3, kCudnnAlgorithms = 16 };
/* The algorithms up to this one add the products themselves. The rest, FFT and Winograd, round far more. */
enum { kCudnnDirect = 3 };
/* The objects of a session, whose number is the workspace's size; and those of a shape, with 1 + its algorithm. */
enum { kCudnnHandle, kCudnnWorkspace };
enum { kCudnnImages, kCudnnWeights, kCudnnWindow, kCudnnResult };

static planish_status cudnn_status(int result, const char* function) {
  if (result == 0) return PLANISH_OK;
  return planish_rt_fail(PLANISH_VENDOR_ERROR, "%s failed: %s", function, cudnn.cudnnGetErrorString(result));
}
#define CUDNN(function, ...) cudnn_status(cudnn.function(__VA_ARGS__), #function)

static void release_cudnn(planish_queue* queue, planish_kept* kept) {
  if (kept->objects[kCudnnWorkspace]) queue->driver->release(queue, kept->objects[kCudnnWorkspace]);
  if (kept->objects[kCudnnHandle]) cudnn.cudnnDestroy(kept->objects[kCudnnHandle]);
}

static void release_cudnn_plan(planish_queue* queue, planish_kept* plan) {
  (void)queue;
  void** made = plan->objects;
  if (made[kCudnnImages]) cudnn.cudnnDestroyTensorDescriptor(made[kCudnnImages]);
  if (made[kCudnnResult]) cudnn.cudnnDestroyTensorDescriptor(made[kCudnnResult]);
  if (made[kCudnnWeights]) cudnn.cudnnDestroyFilterDescriptor(made[kCudnnWeights]);
  if (made[kCudnnWindow]) cudnn.cudnnDestroyConvolutionDescriptor(made[kCudnnWindow]);
  made[kCudnnImages] = made[kCudnnResult] = made[kCudnnWeights] = made[kCudnnWindow] = NULL;
}

/* cuDNN lists channels second, wherever they lie. */
static planish_status make_cudnn_plan(void* handle, const planish_conv_call* call, planish_kept* plan) {
  void** made = plan->objects;
  PLANISH_TRY(CUDNN(cudnnCreateTensorDescriptor, &made[kCudnnImages]));
  PLANISH_TRY(CUDNN(cudnnSetTensor4dDescriptor, made[kCudnnImages], kCudnnChannelsLast, kCudnnF32, call->sizes.batch,
                    call->sizes.channels, call->sizes.height, call->sizes.width));
  PLANISH_TRY(CUDNN(cudnnCreateTensorDescriptor, &made[kCudnnResult]));
  PLANISH_TRY(CUDNN(cudnnSetTensor4dDescriptor, made[kCudnnResult], kCudnnChannelsLast, kCudnnF32, call->sizes.batch,
                    call->sizes.filters, call->sizes.result_height, call->sizes.result_width));
  PLANISH_TRY(CUDNN(cudnnCreateFilterDescriptor, &made[kCudnnWeights]));
  PLANISH_TRY(CUDNN(cudnnSetFilter4dDescriptor, made[kCudnnWeights], kCudnnF32, kCudnnChannelsLast, call->sizes.filters,
                    call->sizes.channels, call->sizes.kernel[0], call->sizes.kernel[1]));
  PLANISH_TRY(CUDNN(cudnnCreateConvolutionDescriptor, &made[kCudnnWindow]));
  PLANISH_TRY(CUDNN(cudnnSetConvolution2dDescriptor, made[kCudnnWindow], call->sizes.padding[0], call->sizes.padding[1],
                    call->sizes.strides[0], call->sizes.strides[1], 1, 1, kCudnnCorrelation, kCudnnF32));
  PLANISH_TRY(CUDNN(cudnnSetConvolutionMathType, made[kCudnnWindow], kCudnnNoTf32));
  cudnn_candidate candidates[kCudnnAlgorithms];
  int count = 0;
  PLANISH_TRY(CUDNN(cudnnGetConvolutionForwardAlgorithm_v7, handle, made[kCudnnImages], made[kCudnnWeights],
                    made[kCudnnWindow], made[kCudnnResult], kCudnnAlgorithms, &count, candidates));
  for (int i = 0; i < count && !plan->number; ++i) {
    if (candidates[i].status == 0 && candidates[i].algorithm <= kCudnnDirect)
      plan->number = 1 + candidates[i].algorithm;
  }
  return plan->number ? PLANISH_OK : planish_rt_fail(PLANISH_VENDOR_ERROR, "cuDNN has no algorithm for these sizes");
}

static planish_status grow_cudnn_workspace(planish_queue* queue, planish_kept* kept, size_t bytes) {
  if (bytes <= (size_t)kept->number) return PLANISH_OK;
  if (kept->objects[kCudnnWorkspace]) queue->driver->release(queue, kept->objects[kCudnnWorkspace]);
  kept->number = 0;
  PLANISH_TRY(planish_rt_allocate_on(queue, bytes, &kept->objects[kCudnnWorkspace]));
  kept->number = (int64_t)bytes;
  return PLANISH_OK;
}

int64_t planish_rt_cudnn_conv2d(planish_session* session, void* library, const planish_conv_call* call) {
  planish_gpu* gpu = session->gpu;
  planish_kept* kept = planish_rt_keep(gpu, release_cudnn, "", 0);
  planish_kept* plan = planish_rt_keep(gpu, release_cudnn_plan, &call->sizes, sizeof call->sizes);
  if (!kept || !plan) return PLANISH_OUT_OF_MEMORY;
  if (!kept->objects[kCudnnHandle]) {
    PLANISH_TRY(planish_rt_find_functions(library, CUDNN_FUNCTIONS(PLANISH_NAME), &cudnn, PLANISH_VENDOR_ERROR));
    PLANISH_TRY(CUDNN(cudnnCreate, &kept->objects[kCudnnHandle]));
    PLANISH_TRY(CUDNN(cudnnSetStream, kept->objects[kCudnnHandle], gpu->queue.stream));
  }
  void* handle = kept->objects[kCudnnHandle];
  if (!plan->number) {
    release_cudnn_plan(&gpu->queue, plan);
    PLANISH_TRY(make_cudnn_plan(handle, call, plan));
  }
  void** made = plan->objects;
  const int algorithm = (int)plan->number - 1;
  size_t bytes = 0;
  PLANISH_TRY(CUDNN(cudnnGetConvolutionForwardWorkspaceSize, handle, made[kCudnnImages], made[kCudnnWeights],
                    made[kCudnnWindow], made[kCudnnResult], algorithm, &bytes));
  PLANISH_TRY(grow_cudnn_workspace(&gpu->queue, kept, bytes));
  const float one = 1;
  const float zero = 0;
  return CUDNN(cudnnConvolutionForward, handle, &one, made[kCudnnImages], device_address(gpu, call->images),
               made[kCudnnWeights], device_address(gpu, call->weights), made[kCudnnWindow], algorithm,
               kept->objects[kCudnnWorkspace], bytes, &zero, made[kCudnnResult], device_address(gpu, call->result));
}
