#include "runtime/core/memory.h"

#include "runtime/core/objects.h"
#include "runtime/gpu/session.h"
#include "runtime/os/libc.h"
#include "runtime/os/platform.h"

static size_t round_up(size_t bytes, size_t multiple) { return (bytes + multiple - 1) / multiple * multiple; }

/* Huge pages make a first run fault less, and spread a large arena evenly over the cache's sets. They also make
 * reading a long KV cache about a fifth faster. */
void* planish_rt_allocate(void* unused, size_t bytes) {
  (void)unused;
  const size_t alignment = bytes > kPlanishHugePage / 2 ? kPlanishHugePage : 64;
  void* memory = aligned_alloc(alignment, round_up(bytes, alignment));
  if (memory && alignment == kPlanishHugePage) planish_rt_advise_huge_pages(memory, round_up(bytes, alignment));
  return memory;
}

void planish_rt_release(void* unused, void* memory, size_t bytes) {
  (void)unused;
  (void)bytes;
  free(memory);
}

void planish_rt_enter_device(planish_session* session) {
  if (session->gpu) planish_rt_gpu_enter(session);
}

planish_status planish_rt_leave_device(planish_session* session, planish_status status) {
  return session->gpu ? planish_rt_gpu_leave(session, status) : status;
}

planish_status planish_rt_out_of_memory(const planish_session* session, size_t bytes) {
  if (session->gpu) return session->gpu->failure;
  /* Generated code stops counting here, before a product can overflow. */
  if (bytes >> 47) return planish_rt_fail(PLANISH_OUT_OF_MEMORY, "could not allocate over 128 TiB for the run");
  return planish_rt_fail(PLANISH_OUT_OF_MEMORY, "could not allocate %zu bytes for the run", bytes);
}

int64_t planish_rt_copy(planish_session* session, void* to, const void* from, int64_t bytes) {
  if (bytes <= 0) return PLANISH_OK;
  planish_gpu* gpu = session->gpu;
  if (gpu) return gpu->queue.driver->copy(&gpu->queue, place_of(gpu, to), place_of(gpu, from), bytes);
  memcpy(to, from, bytes);
  return PLANISH_OK;
}

planish_status planish_rt_clear(planish_session* session, void* memory, size_t bytes) {
  if (bytes == 0) return PLANISH_OK;
  if (!session->gpu) {
    memset(memory, 0, bytes);
    return PLANISH_OK;
  }
  planish_queue* queue = &session->gpu->queue;
  if (queue->driver->start_clear) return queue->driver->start_clear(queue, place_of(session->gpu, memory), bytes);
  /* Without a call that fills, a few zeros are uploaded and then doubled on the device. */
  const char zeros[4096] = {0};
  size_t done = bytes < sizeof zeros ? bytes : sizeof zeros;
  PLANISH_TRY(planish_rt_copy_from_host(session, memory, zeros, done));
  for (; done < bytes; done *= 2)
    PLANISH_TRY(planish_rt_copy(session, (char*)memory + done, memory, done < bytes - done ? done : bytes - done));
  return PLANISH_OK;
}

planish_status planish_rt_copy_to_host(planish_session* session, void* to, const void* from, size_t bytes) {
  planish_gpu* gpu = session->gpu;
  if (gpu && bytes) return gpu->queue.driver->read(&gpu->queue, to, place_of(gpu, from), bytes);
  return planish_rt_copy(session, to, from, bytes);
}

planish_status planish_rt_copy_from_host(planish_session* session, void* to, const void* from, size_t bytes) {
  planish_gpu* gpu = session->gpu;
  if (gpu && bytes) return gpu->queue.driver->write(&gpu->queue, place_of(gpu, to), from, bytes);
  return planish_rt_copy(session, to, from, bytes);
}
