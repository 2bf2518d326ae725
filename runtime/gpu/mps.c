/* Metal Performance Shaders. Convolution goes through MPSGraph, since MPSCNNConvolution works on textures. */
#include "runtime/gpu/metal.h"
#include "runtime/gpu/session.h"
#include "runtime/gpu/vendors.h"

enum { kMpsF32 = 0x10000000 | 32, kMpsExplicitPadding = 0, kMpsNhwc = 1, kMpsHwio = 3 };
/* The objects of a convolution: its graph, then a tensor of that and a buffer for each operand and the result. */
enum { kMpsGraph = 0, kMpsTensors = 1, kMpsBuffers = kMpsTensors + 3, kMpsObjects = kMpsBuffers + 3 };

static void release_mps_objects(planish_queue* queue, planish_kept* kept) {
  (void)queue;
  for (int i = 0; i < kMpsObjects; ++i) {
    objc_drop(kept->objects[i]);
    kept->objects[i] = NULL;
  }
}

static void release_mps_product(planish_queue* queue, planish_kept* kept) {
  (void)queue;
  objc_drop(kept->objects[0]);
}

static void* mps_matrix(planish_place place, int64_t elements_before, int64_t elements, int64_t columns) {
  void* descriptor =
      OBJC_SEND(void*, objc_class("MPSMatrixDescriptor"),
                "matrixDescriptorWithRows:columns:rowBytes:dataType:", (uint64_t, uint64_t, uint64_t, uint32_t),
                elements / columns, columns, 4 * columns, kMpsF32);
  void* matrix = OBJC_SEND(void*, OBJC_ASK(void*, objc_class("MPSMatrix"), "alloc"),
                           "initWithBuffer:offset:descriptor:", (void*, uint64_t, void*), place.buffer,
                           place.offset + 4 * elements_before, descriptor);
  return OBJC_ASK(void*, matrix, "autorelease");
}

int64_t planish_rt_mps_matmul(planish_session* session, void* library, const planish_matmul_call* call) {
  (void)library;
  planish_gpu* gpu = session->gpu;
  const int64_t rows = call->each.rows;
  const int64_t columns = call->each.columns;
  const int64_t depth = call->each.depth;
  planish_kept* kept = planish_rt_keep(gpu, release_mps_product, &call->each, sizeof call->each);
  if (!kept) return PLANISH_OUT_OF_MEMORY;
  if (!kept->objects[0]) {
    kept->objects[0] =
        OBJC_SEND(void*, OBJC_ASK(void*, objc_class("MPSMatrixMultiplication"), "alloc"),
                  "initWithDevice:transposeLeft:transposeRight:resultRows:resultColumns:interiorColumns:alpha:beta:",
                  (void*, bool, bool, uint64_t, uint64_t, uint64_t, double, double), gpu->queue.device,
                  call->each.transposes_left, call->each.transposes_right, rows, columns, depth, 1, 0);
  }
  if (!kept->objects[0]) return planish_rt_fail(PLANISH_VENDOR_ERROR, "MPS cannot multiply matrices on this device");
  for (int64_t i = 0; i < call->count; ++i) {
    void* commands = NULL;
    PLANISH_TRY(planish_rt_metal_commands(&gpu->queue, &commands));
    OBJC_SEND(void, kept->objects[0],
              "encodeToCommandBuffer:leftMatrix:rightMatrix:resultMatrix:", (void*, void*, void*, void*), commands,
              mps_matrix(place_of(gpu, call->left), i * call->left_stride, rows * depth, left_pitch(call)),
              mps_matrix(place_of(gpu, call->right), i * call->right_stride, depth * columns, right_pitch(call)),
              mps_matrix(place_of(gpu, call->result), i * rows * columns, rows * columns, columns));
  }
  return PLANISH_OK;
}

static size_t mps_bytes(const int64_t shape[4]) { return 4 * shape[0] * shape[1] * shape[2] * shape[3]; }

static void* mps_shape(const int64_t shape[4]) {
  void* numbers[4];
  for (int i = 0; i < 4; ++i)
    numbers[i] = OBJC_SEND(void*, objc_class("NSNumber"), "numberWithLongLong:", (int64_t), shape[i]);
  return OBJC_SEND(void*, objc_class("NSArray"), "arrayWithObjects:count:", (void**, uint64_t), numbers, 4);
}

static planish_status make_mps_graph(planish_queue* queue, const planish_conv_call* call, const int64_t shapes[3][4],
                                     void** made) {
  made[kMpsGraph] = OBJC_ASK(void*, objc_class("MPSGraph"), "new");
  void** tensors = made + kMpsTensors;
  for (int i = 0; i < 2; ++i) {
    tensors[i] = OBJC_SEND(void*, made[kMpsGraph], "placeholderWithShape:dataType:name:", (void*, uint32_t, void*),
                           mps_shape(shapes[i]), kMpsF32, NULL);
  }
  const int64_t* padding = call->sizes.padding;
  void* window = OBJC_SEND(void*, objc_class("MPSGraphConvolution2DOpDescriptor"),
                           "descriptorWithStrideInX:strideInY:dilationRateInX:dilationRateInY:groups:paddingLeft:"
                           "paddingRight:paddingTop:paddingBottom:paddingStyle:dataLayout:weightsLayout:",
                           (uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t,
                            uint64_t, uint64_t, uint64_t),
                           call->sizes.strides[1], call->sizes.strides[0], 1, 1, 1, padding[1], padding[1], padding[0],
                           padding[0], kMpsExplicitPadding, kMpsNhwc, kMpsHwio);
  tensors[2] = OBJC_SEND(void*, made[kMpsGraph],
                         "convolution2DWithSourceTensor:weightsTensor:descriptor:name:", (void*, void*, void*, void*),
                         tensors[0], tensors[1], window, NULL);
  for (int i = 0; i < 3; ++i) OBJC_ASK(void*, tensors[i], "retain");
  if (!tensors[2]) return planish_rt_fail(PLANISH_VENDOR_ERROR, "MPS cannot convolve these sizes");
  for (int i = 0; i < 3; ++i) PLANISH_TRY(planish_rt_allocate_on(queue, mps_bytes(shapes[i]), &made[kMpsBuffers + i]));
  return PLANISH_OK;
}

static void* mps_dictionary(void** values, void** keys, uint64_t count) {
  return OBJC_SEND(void*, objc_class("NSDictionary"),
                   "dictionaryWithObjects:forKeys:count:", (void**, void**, uint64_t), values, keys, count);
}

/* A graph's data starts where its buffer does, so the operands are copied to buffers of their own. */
int64_t planish_rt_mps_conv2d(planish_session* session, void* library, const planish_conv_call* call) {
  (void)library;
  planish_gpu* gpu = session->gpu;
  planish_queue* queue = &gpu->queue;
  const int64_t shapes[3][4] = {
      {call->sizes.batch, call->sizes.height, call->sizes.width, call->sizes.channels},
      {call->sizes.kernel[0], call->sizes.kernel[1], call->sizes.channels, call->sizes.filters},
      {call->sizes.batch, call->sizes.result_height, call->sizes.result_width, call->sizes.filters}};
  planish_kept* kept = planish_rt_keep(gpu, release_mps_objects, &call->sizes, sizeof call->sizes);
  if (!kept) return PLANISH_OUT_OF_MEMORY;
  void** made = kept->objects;
  if (!made[kMpsObjects - 1]) {
    release_mps_objects(queue, kept);
    PLANISH_TRY(make_mps_graph(queue, call, shapes, made));
  }
  void* data[3];
  planish_place places[3];
  for (int i = 0; i < 3; ++i) {
    places[i] = (planish_place){made[kMpsBuffers + i], 0};
    data[i] = OBJC_SEND(void*, OBJC_ASK(void*, objc_class("MPSGraphTensorData"), "alloc"),
                        "initWithMTLBuffer:shape:dataType:", (void*, void*, uint32_t), places[i].buffer,
                        mps_shape(shapes[i]), kMpsF32);
    OBJC_ASK(void*, data[i], "autorelease");
  }
  PLANISH_TRY(queue->driver->copy(queue, places[0], place_of(gpu, call->images), mps_bytes(shapes[0])));
  PLANISH_TRY(queue->driver->copy(queue, places[1], place_of(gpu, call->weights), mps_bytes(shapes[1])));
  PLANISH_TRY(queue->driver->wait(queue));
  OBJC_SEND(void, made[kMpsGraph],
            "runWithMTLCommandQueue:feeds:targetOperations:resultsDictionary:", (void*, void*, void*, void*),
            queue->stream, mps_dictionary(data, made + kMpsTensors, 2), NULL,
            mps_dictionary(data + 2, made + kMpsTensors + 2, 1));
  return queue->driver->copy(queue, place_of(gpu, call->result), places[2], mps_bytes(shapes[2]));
}
