#include "runtime/gpu/ports.h"

#include "runtime/core/error.h"
#include "runtime/gpu/session.h"

static size_t bytes_of(const planish_tensor_info* tensor, const int64_t* shape) {
  size_t bytes = tensor->dtype.bits / 8;
  for (int axis = 0; axis < tensor->ndim; ++axis) bytes *= shape[axis];
  return bytes;
}

static bool is_sessions_own(const planish_gpu* gpu, planish_place place) {
  const bool has_addresses = gpu->queue.driver->has_addresses;
  for (int64_t i = 0; i < gpu->num_buffers; ++i) {
    const uintptr_t distance = (uintptr_t)place.buffer - (uintptr_t)gpu->buffers[i].start.buffer;
    if (distance < gpu->buffers[i].owned_bytes && (has_addresses || distance == 0)) return true;
  }
  return false;
}

static const char* device_memory_problem(planish_gpu* gpu, planish_place place, size_t bytes) {
  if (bytes == 0) return NULL;
  if (is_sessions_own(gpu, place)) return "lies in this session's own memory, which the run overwrites; pass a copy";
  gpu->queue.driver->enter(&gpu->queue);
  const char* problem = gpu->queue.driver->inspect(&gpu->queue, place, bytes);
  gpu->queue.driver->leave(&gpu->queue);
  return problem;
}

void planish_rt_gpu_set_host_input(planish_session* session, int64_t index, planish_region given) {
  session->gpu->ports[index].given = given;
  session->buffers[index] = NULL;
}

void planish_rt_gpu_forget_ports(planish_session* session) {
  for (int64_t i = 0; i < session->gpu->num_ports; ++i) session->gpu->ports[i].given = (planish_region){0};
}

planish_status planish_rt_gpu_set_input(planish_session* session, int64_t index, const planish_tensor* tensor) {
  planish_gpu* gpu = session->gpu;
  const planish_driver* driver = gpu->queue.driver;
  const planish_tensor_info* input = session->entry->info->inputs[index];
  const size_t bytes = bytes_of(input, tensor->shape);
  if (tensor->device.type == PLANISH_CPU && !gpu->keeps_tensors) {
    char* data = bytes ? (char*)tensor->data + tensor->byte_offset : NULL;
    planish_rt_gpu_set_host_input(session, index, (planish_region){data, bytes});
    return PLANISH_OK;
  }
  if (tensor->device.type != driver->type || tensor->device.id != gpu->queue.id) {
    return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "input '%s' is %s; copy it to %s:%d", input->name,
                           tensor->device.type == PLANISH_CPU ? "in host memory" : "on another device", driver->name,
                           gpu->queue.id);
  }
  const planish_place place = {bytes ? tensor->data : NULL, (int64_t)tensor->byte_offset};
  const char* problem = device_memory_problem(gpu, place, bytes);
  if (problem) return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "input '%s' %s", input->name, problem);
  gpu->ports[index].given = (planish_region){0};
  gpu->buffers[kFirstInputSlot + index].start = place;
  session->buffers[index] = address_of_slot(kFirstInputSlot + index);
  return PLANISH_OK;
}

planish_status planish_rt_gpu_set_output(planish_session* session, int64_t index, void* memory, size_t bytes) {
  planish_gpu* gpu = session->gpu;
  const planish_entry_info* info = session->entry->info;
  if (!gpu->keeps_tensors) {
    gpu->ports[gpu->first_output_port + index].given = (planish_region){memory, bytes};
    return PLANISH_OK;
  }
  const planish_place place = {memory, 0};
  const char* problem = memory ? device_memory_problem(gpu, place, bytes) : NULL;
  if (problem) return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "output '%s' %s", info->outputs[index]->name, problem);
  const int64_t slot = kFirstInputSlot + gpu->first_output_port + index;
  gpu->buffers[slot].start = place;
  session->callers_memory[session->entry->output_temporaries[index]] =
      (planish_region){memory ? address_of_slot(slot) : NULL, bytes};
  return PLANISH_OK;
}

void planish_rt_gpu_locate_output(const planish_session* session, int64_t index, planish_tensor* tensor) {
  const planish_gpu* gpu = session->gpu;
  if (!gpu->keeps_tensors) {
    const planish_port* port = &gpu->ports[gpu->first_output_port + index];
    if (tensor->data) tensor->data = port->downloaded;
    return;
  }
  tensor->device = (planish_device){gpu->queue.driver->type, gpu->queue.id};
  const planish_place place = place_of(gpu, tensor->data);
  const bool adds_offset = gpu->queue.driver->has_addresses && place.buffer;
  tensor->data = adds_offset ? (char*)place.buffer + place.offset : place.buffer;
  tensor->byte_offset = adds_offset || !place.buffer ? 0 : place.offset;
}

static bool make_room(const planish_host* from, planish_region* region, size_t bytes) {
  if (bytes <= region->bytes) return true;
  if (region->memory) from->release(from->user, region->memory, region->bytes);
  region->memory = from->allocate(from->user, bytes);
  region->bytes = region->memory ? bytes : 0;
  return region->memory;
}

planish_status planish_rt_upload_inputs(planish_session* session) {
  planish_gpu* gpu = session->gpu;
  for (int64_t i = 0; i < session->entry->num_inputs; ++i) {
    planish_port* port = &gpu->ports[i];
    if (port->given.bytes == 0) continue;
    if (!make_room(&session->memory, &port->staged, port->given.bytes)) return gpu->failure;
    session->buffers[i] = port->staged.memory;
    PLANISH_TRY(gpu->queue.driver->write(&gpu->queue, place_of(gpu, port->staged.memory), port->given.memory,
                                         port->given.bytes));
  }
  return PLANISH_OK;
}

planish_status planish_rt_download_outputs(planish_session* session) {
  planish_gpu* gpu = session->gpu;
  if (gpu->keeps_tensors) return PLANISH_OK;
  const planish_entry* entry = session->entry;
  const planish_entry_info* info = entry->info;
  for (int64_t i = 0; i < info->num_outputs; ++i) {
    planish_port* port = &gpu->ports[gpu->first_output_port + i];
    const size_t bytes = bytes_of(info->outputs[i], session->output_shapes + axes_before(info->outputs, i));
    if (port->given.memory && port->given.bytes < bytes)
      return no_room_for(info->outputs[i], port->given.bytes, (int64_t)bytes);
    if (!port->given.memory && !make_room(&session->model->host, &port->staged, bytes))
      return planish_rt_fail(PLANISH_OUT_OF_MEMORY, "could not allocate %zu bytes for the run", bytes);
    port->downloaded = port->given.memory ? port->given.memory : port->staged.memory;
    const void* from = temporary_buffers(session)[entry->output_temporaries[i]];
    if (bytes > 0) PLANISH_TRY(gpu->queue.driver->read(&gpu->queue, port->downloaded, place_of(gpu, from), bytes));
  }
  return PLANISH_OK;
}
