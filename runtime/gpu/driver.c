#include "runtime/gpu/driver.h"

#include "runtime/core/error.h"

planish_status planish_rt_check_device(const planish_driver* driver, int32_t id) {
  int32_t count = 0;
  PLANISH_TRY(driver->count(&count));
  if (id >= 0 && id < count) return PLANISH_OK;
  return planish_rt_fail(PLANISH_UNSUPPORTED_DEVICE, "there is no device %s:%d; the last is %s:%d", driver->name, id,
                         driver->name, count - 1);
}

planish_status planish_rt_open_queue(const planish_driver* driver, int32_t id, void* stream, void* context,
                                     planish_queue* queue) {
  *queue = (planish_queue){.id = id, .context = context, .stream = stream, .owns_stream = !stream};
  PLANISH_TRY(planish_rt_check_device(driver, id));
  PLANISH_TRY(driver->open(queue));
  queue->driver = driver;
  return PLANISH_OK;
}

void planish_rt_close_queue(planish_queue* queue) {
  if (queue->driver) queue->driver->close(queue);
  queue->driver = NULL;
}

planish_status planish_rt_allocate_on(planish_queue* queue, size_t bytes, void** buffer) {
  *buffer = NULL;
  const planish_status status = bytes >> 47 ? PLANISH_OUT_OF_MEMORY : queue->driver->allocate(queue, bytes, buffer);
  if (status != PLANISH_OUT_OF_MEMORY) return status;
  return planish_rt_fail(status, "out of device memory: could not allocate %s%zu bytes on %s:%d; try smaller inputs",
                         bytes >> 47 ? "over " : "", bytes, queue->driver->name, queue->id);
}
