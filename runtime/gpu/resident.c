#include "runtime/gpu/resident.h"

#include "runtime/gpu/loading.h"

static void destroy_resident(planish_resident* resident) {
  planish_queue* queue = &resident->queue;
  if (queue->driver) {
    queue->driver->enter(queue);
    while (resident->weights) {
      planish_weight_buffer* last = resident->weights;
      resident->weights = last->earlier;
      if (last->buffer) queue->driver->release(queue, last->buffer);
      free(last);
    }
    if (resident->module) queue->driver->unload(resident->module);
    queue->driver->leave(queue);
  }
  planish_rt_close_queue(queue);
  free(resident);
}

void planish_rt_release_residents(planish_model* model) {
  while (model->residents) {
    planish_resident* first = model->residents;
    model->residents = first->next;
    destroy_resident(first);
  }
}

/* The weight that a cut of the parameters at `offset` would divide. It has no bytes if there is none. */
static planish_span weight_across(const planish_program* program, int64_t offset) {
  for (int64_t i = 0; i < program->info->num_entries; ++i) {
    const planish_entry* entry = program->entries[i];
    for (int64_t j = 0; j < entry->num_weights; ++j) {
      const planish_span weight = entry->weights[j];
      if (weight.offset < offset && offset < weight.offset + weight.bytes) return weight;
    }
  }
  return (planish_span){offset, 0};
}

static planish_status upload_weights(const planish_model* model, planish_resident* resident) {
  enum { kWeightAlignment = 64 };
  planish_queue* queue = &resident->queue;
  const int64_t size = model->program->parameters_size;
  uint64_t largest = UINT64_MAX;
  if (queue->driver->largest_buffer) PLANISH_TRY(queue->driver->largest_buffer(queue, &largest));
  /* So that every cut leaves the weights after it aligned. */
  largest -= largest % kWeightAlignment;
  for (int64_t start = 0, end = size; start < size; start = end, end = size) {
    if ((uint64_t)(size - start) > largest) {
      const planish_span divided = weight_across(model->program, start + (int64_t)largest);
      end = divided.offset;
      if (end <= start) {
        return planish_rt_fail(PLANISH_OUT_OF_MEMORY,
                               "a weight has %ld bytes, and a buffer on %s:%d holds at most %lu; use a quantised model "
                               "or another device",
                               divided.bytes, queue->driver->name, queue->id, largest);
      }
    }
    planish_weight_buffer* added = calloc(1, sizeof *added);
    if (!added) return planish_rt_fail(PLANISH_OUT_OF_MEMORY, "no memory for the session");
    *added = (planish_weight_buffer){.earlier = resident->weights, .start = start};
    resident->weights = added;
    PLANISH_TRY(planish_rt_allocate_on(queue, end - start, &added->buffer));
    PLANISH_TRY(queue->driver->write(queue, (planish_place){added->buffer, 0}, (const char*)model->parameters + start,
                                     end - start));
  }
  /* A write may still be on its way when it returns, and sessions read the weights from other queues. */
  return queue->driver->wait(queue);
}

static planish_status fill_resident(const planish_model* model, planish_resident* resident) {
  const planish_program* program = model->program;
  planish_queue* queue = &resident->queue;
  if (program->device->num_kernels > 0) PLANISH_TRY(queue->driver->load(queue, program->device, &resident->module));
  return program->parameters_size == sizeof(planish_parameters_header) ? PLANISH_OK : upload_weights(model, resident);
}

static planish_status add_resident(planish_model* model, const planish_queue* like) {
  planish_resident* resident = calloc(1, sizeof *resident);
  if (!resident) return planish_rt_fail(PLANISH_OUT_OF_MEMORY, "no memory for the session");
  planish_queue* queue = &resident->queue;
  planish_status status = planish_rt_open_queue(like->driver, like->id, NULL, like->context, queue);
  if (status == PLANISH_OK && queue->device != like->device) {
    status = planish_rt_fail(PLANISH_INVALID_ARGUMENT, "the stream is not on %s:%d; set `device` to its own",
                             like->driver->name, like->id);
  }
  if (status == PLANISH_OK) {
    like->driver->enter(queue);
    status = fill_resident(model, resident);
    like->driver->leave(queue);
  }
  if (status == PLANISH_OK) {
    resident->next = model->residents;
    model->residents = resident;
  } else {
    destroy_resident(resident);
  }
  return status;
}

static planish_status settle_locked(planish_model* model, const planish_session_options* options, planish_queue* queue,
                                    const planish_resident** found) {
  void* context = NULL;
  for (const planish_resident* each = model->residents; each && !options->stream; each = each->next) {
    if (each->queue.id == options->device.id) context = each->queue.context;
  }
  PLANISH_TRY(
      planish_rt_open_queue(model->program->device->driver, options->device.id, options->stream, context, queue));
  for (*found = model->residents; *found; *found = (*found)->next) {
    if ((*found)->queue.context == queue->context && (*found)->queue.device == queue->device) return PLANISH_OK;
  }
  PLANISH_TRY(add_resident(model, queue));
  *found = model->residents;
  return PLANISH_OK;
}

planish_status planish_rt_settle(const planish_model* model, const planish_session_options* options,
                                 planish_queue* queue, const planish_resident** found) {
  /* Callers cannot see the residents, so to them the model stays immutable. */
  planish_model* changing = (planish_model*)model;
  lock_flag(&changing->settling);
  const planish_status status = settle_locked(changing, options, queue, found);
  unlock_flag(&changing->settling);
  return status;
}
