#include "runtime/gpu/resident.h"

#include "runtime/gpu/loading.h"

static void destroy_resident(planish_resident* resident) {
  planish_queue* queue = &resident->queue;
  if (queue->driver) {
    queue->driver->enter(queue);
    if (resident->weights) queue->driver->release(queue, resident->weights);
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

static planish_status fill_resident(const planish_model* model, planish_resident* resident) {
  const planish_program* program = model->program;
  planish_queue* queue = &resident->queue;
  if (program->device->num_kernels > 0) PLANISH_TRY(queue->driver->load(queue, program->device, &resident->module));
  if (program->parameters_size == sizeof(planish_parameters_header)) return PLANISH_OK;
  PLANISH_TRY(planish_rt_allocate_on(queue, program->parameters_size, &resident->weights));
  return queue->driver->write(queue, (planish_place){resident->weights, 0}, model->parameters,
                              program->parameters_size);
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
