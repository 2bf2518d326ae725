/* Convolution through the C interface of oneDNN 2, which is declared here so that compiling needs none of its files.
 * oneDNN caches primitives itself, so creating them at each call costs microseconds. */
#include "runtime/core/dnnl.h"

#include <stdbool.h>

#include "runtime/core/error.h"
#include "runtime/os/libc.h"

enum { kF32 = 3, kAnyLayout = 1, kCpuEngine = 1, kInOrder = 1, kInference = 96, kDirect = 1, kQueryWeights = 131 };
enum { kSourceArgument = 1, kResultArgument = 17, kWeightsArgument = 33, kMostAxes = 12 };

/* Opaque to us; dnnl_memory_desc_t has 696 bytes and dnnl_convolution_desc_t 5976. */
typedef struct {
  int64_t words[128];
} layout;
typedef struct {
  int64_t words[1024];
} convolution;

typedef struct {
  int role;
  void* memory;
} argument;

typedef struct {
  void* library;
  void* engine;
  void* stream;
  const char* failed; /* The first function that did. No later one is called. */
} context;

/* Calls dnnl_NAME, whose parameters have the types in the parenthesised list. */
#define CALL(state, name, types, ...)                                                      \
  do {                                                                                     \
    int(*function) types = (int(*) types)dlsym((state)->library, "dnnl_" #name);           \
    if (!(state)->failed && (!function || function(__VA_ARGS__))) (state)->failed = #name; \
  } while (false)

static void destroy(const context* state, const char* function, void* object) {
  if (object) ((int (*)(void*))dlsym(state->library, function))(object);
}

/* oneDNN lists channels second, wherever they lie. */
static layout channels_last(context* state, int64_t count, int64_t height, int64_t width, int64_t channels) {
  const int64_t extents[kMostAxes] = {count, channels, height, width};
  const int64_t strides[kMostAxes] = {height * width * channels, 1, width * channels, channels};
  layout made = {0};
  CALL(state, memory_desc_init_by_strides, (layout*, int, const int64_t*, int, const int64_t*), &made, 4, extents, kF32,
       strides);
  return made;
}

static void* wrap(context* state, const layout* shape, const void* data) {
  void* memory = NULL;
  CALL(state, memory_create, (void**, const layout*, void*, const void*), &memory, shape, state->engine, data);
  return memory;
}

static void execute(context* state, void* plan, const argument* arguments, int count) {
  void* primitive = NULL;
  CALL(state, primitive_create, (void**, void*), &primitive, plan);
  CALL(state, primitive_execute, (void*, void*, int, const argument*), primitive, state->stream, count, arguments);
  CALL(state, stream_wait, (void*), state->stream);
  destroy(state, "dnnl_primitive_destroy", primitive);
}

/* The weights in the layout that `plan` chose. */
static void* reorder_weights(context* state, void* plan, const layout* given, const float* weights) {
  if (state->failed) return NULL;
  const layout* wanted = ((const layout* (*)(void*, int, int))dlsym(state->library, "dnnl_primitive_desc_query_md"))(
      plan, kQueryWeights, 0);
  const void* allocate = (const void*)-1; /* NOLINT(performance-no-int-to-ptr) */
  const argument arguments[] = {{kSourceArgument, wrap(state, given, weights)},
                                {kResultArgument, wrap(state, wanted, allocate)}};
  void* reorder = NULL;
  CALL(state, reorder_primitive_desc_create, (void**, const layout*, void*, const layout*, void*, void*), &reorder,
       given, state->engine, wanted, state->engine, NULL);
  execute(state, reorder, arguments, 2);
  destroy(state, "dnnl_primitive_desc_destroy", reorder);
  destroy(state, "dnnl_memory_destroy", arguments[0].memory);
  return arguments[1].memory;
}

/* NOLINTNEXTLINE(readability-non-const-parameter) */
int64_t planish_rt_dnnl_conv2d(void* library, const float* images, const float* weights, float* result,
                               const int64_t* sizes) {
  context state = {.library = library};
  CALL(&state, engine_create, (void**, int, size_t), &state.engine, kCpuEngine, 0);
  CALL(&state, stream_create, (void**, void*, unsigned), &state.stream, state.engine, kInOrder);
  const layout source = channels_last(&state, sizes[0], sizes[1], sizes[2], sizes[3]);
  const layout target = channels_last(&state, sizes[4], sizes[5], sizes[6], sizes[7]);
  const layout given = channels_last(&state, sizes[7], sizes[8], sizes[9], sizes[3]);
  const int64_t kernel[kMostAxes] = {sizes[7], sizes[3], sizes[8], sizes[9]};
  const int64_t strides[kMostAxes] = {sizes[10], sizes[11]};
  const int64_t before[kMostAxes] = {sizes[12], sizes[13]};
  const int64_t after[kMostAxes] = {sizes[14], sizes[15]};

  layout fastest;
  convolution description;
  void* plan = NULL;
  CALL(&state, memory_desc_init_by_tag, (layout*, int, const int64_t*, int, int), &fastest, 4, kernel, kF32,
       kAnyLayout);
  CALL(&state, convolution_forward_desc_init,
       (convolution*, int, int, const layout*, const layout*, const layout*, const layout*, const int64_t*,
        const int64_t*, const int64_t*),
       &description, kInference, kDirect, &source, &fastest, NULL, &target, strides, before, after);
  CALL(&state, primitive_desc_create, (void**, const convolution*, void*, void*, void*), &plan, &description, NULL,
       state.engine, NULL);
  const argument arguments[] = {{kWeightsArgument, reorder_weights(&state, plan, &given, weights)},
                                {kSourceArgument, wrap(&state, &source, images)},
                                {kResultArgument, wrap(&state, &target, result)}};
  execute(&state, plan, arguments, 3);

  for (int i = 0; i < 3; ++i) destroy(&state, "dnnl_memory_destroy", arguments[i].memory);
  destroy(&state, "dnnl_primitive_desc_destroy", plan);
  destroy(&state, "dnnl_stream_destroy", state.stream);
  destroy(&state, "dnnl_engine_destroy", state.engine);
  return state.failed ? planish_rt_fail(PLANISH_VENDOR_ERROR, "oneDNN failed in dnnl_%s", state.failed) : PLANISH_OK;
}
