#include "runtime/gpu/ports.h"

#include "runtime/core/error.h"
#include "runtime/core/memory.h"
#include "runtime/gpu/checks.h"
#include "runtime/gpu/session.h"

/* Kernels move up to this many bytes at once, and count on every buffer to start at a multiple of it. */
enum { kBufferAlignment = 16 };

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

static bool suits_kernels(const planish_gpu* gpu, planish_place place) {
  const uintptr_t start = gpu->queue.driver->has_addresses ? (uintptr_t)place.buffer : 0;
  return (start + place.offset) % kBufferAlignment == 0;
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
  session->gpu->ports[index].misaligned = (planish_region){0};
  session->buffers[index] = NULL;
}

void planish_rt_gpu_forget_ports(planish_session* session) {
  for (int64_t i = 0; i < session->gpu->num_ports; ++i)
    session->gpu->ports[i].given = session->gpu->ports[i].misaligned = (planish_region){0};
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
  gpu->ports[index].misaligned = (planish_region){session->buffers[index], suits_kernels(gpu, place) ? 0 : bytes};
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
  const planish_region given = {memory ? address_of_slot(slot) : NULL, bytes};
  const planish_region none = {0};
  const bool is_in_place = suits_kernels(gpu, place);
  session->callers_memory[session->entry->output_temporaries[index]] = is_in_place ? given : none;
  gpu->ports[gpu->first_output_port + index].misaligned = is_in_place ? none : given;
  return PLANISH_OK;
}

void planish_rt_gpu_locate_output(const planish_session* session, int64_t index, planish_tensor* tensor) {
  const planish_gpu* gpu = session->gpu;
  const planish_port* port = &gpu->ports[gpu->first_output_port + index];
  if (!gpu->keeps_tensors) {
    if (tensor->data) tensor->data = port->downloaded;
    return;
  }
  tensor->device = (planish_device){gpu->queue.driver->type, gpu->queue.id};
  if (tensor->data && port->misaligned.memory) tensor->data = port->misaligned.memory;
  const planish_place place = place_of(gpu, tensor->data);
  const bool adds_offset = gpu->queue.driver->has_addresses && place.buffer;
  tensor->data = adds_offset ? (char*)place.buffer + place.offset : place.buffer;
  tensor->byte_offset = adds_offset || !place.buffer ? 0 : place.offset;
}

const void* planish_rt_gpu_host_input(const planish_session* session, int64_t index) {
  return session->gpu->ports[index].given.memory;
}

/* Copies an input that was not staged into device memory of the port's own. */
static planish_status copy_input(planish_session* session, planish_port* port, planish_transfer* transfer) {
  const size_t bytes = transfer->bytes ? transfer->bytes : port->misaligned.bytes;
  if (!planish_rt_make_room(&session->memory, &port->staged, bytes)) return session->gpu->failure;
  transfer->device = port->staged.memory;
  if (transfer->bytes) return planish_rt_start_upload(session->gpu, transfer);
  return planish_rt_copy(session, transfer->device, port->misaligned.memory, (int64_t)bytes);
}

planish_status planish_rt_upload_inputs(planish_session* session) {
  planish_gpu* gpu = session->gpu;
  const int64_t count = session->entry->num_inputs;
  for (int64_t i = 0; i < count; ++i)
    gpu->transfers[i] = (planish_transfer){.host = gpu->ports[i].given.memory, .bytes = gpu->ports[i].given.bytes};
  PLANISH_TRY(planish_rt_stage_uploads(session, gpu->transfers, count));
  for (int64_t i = 0; i < count; ++i) {
    planish_transfer* transfer = &gpu->transfers[i];
    if (transfer->bytes == 0 && gpu->ports[i].misaligned.bytes == 0) continue;
    if (!transfer->staged) PLANISH_TRY(copy_input(session, &gpu->ports[i], transfer));
    session->buffers[i] = transfer->device;
  }
  return PLANISH_OK;
}

/* Describes an output's way to the host. One that stays on the device has none, but may be copied there. */
static planish_status route_output(planish_session* session, int64_t index, planish_transfer* transfer) {
  const planish_entry_info* info = session->entry->info;
  const bool stays = session->gpu->keeps_tensors;
  const planish_port* port = &session->gpu->ports[session->gpu->first_output_port + index];
  const planish_region to = stays ? port->misaligned : port->given;
  const size_t bytes = bytes_of(info->outputs[index], session->output_shapes + axes_before(info->outputs, index));
  if (to.memory && to.bytes < bytes) return no_room_for(info->outputs[index], to.bytes, (int64_t)bytes);
  void* from = temporary_buffers(session)[session->entry->output_temporaries[index]];
  *transfer = stays ? (planish_transfer){0} : (planish_transfer){to.memory, from, bytes, NULL};
  return stays && to.memory ? planish_rt_copy(session, to.memory, from, (int64_t)bytes) : PLANISH_OK;
}

planish_status planish_rt_finish_outputs(planish_session* session) {
  planish_gpu* gpu = session->gpu;
  const int64_t count = count_outputs(session->entry);
  /* The verdicts are first, so that pinned memory has room for them. */
  planish_transfer* outputs = gpu->transfers + 1;
  gpu->transfers[0] = planish_rt_verdicts_transfer(session);
  for (int64_t i = 0; i < count; ++i) PLANISH_TRY(route_output(session, i, &outputs[i]));
  PLANISH_TRY(planish_rt_stage_downloads(gpu, gpu->transfers, count + 1));
  for (int64_t i = 0; i < count; ++i) {
    planish_port* port = &gpu->ports[gpu->first_output_port + i];
    if (!outputs[i].host && !outputs[i].staged) {
      if (!planish_rt_make_room(&session->model->host, &port->staged, outputs[i].bytes))
        return planish_rt_fail(PLANISH_OUT_OF_MEMORY, "could not allocate %zu bytes for the run", outputs[i].bytes);
      outputs[i].host = port->staged.memory;
    }
    port->downloaded = outputs[i].host ? outputs[i].host : outputs[i].staged;
  }
  return planish_rt_download(session, gpu->transfers, count + 1);
}
