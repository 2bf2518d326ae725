#include "runtime/gpu/session.h"

#include "runtime/core/error.h"
#include "runtime/gpu/resident.h"
#include "runtime/os/libc.h"

enum { kMostBuffers = 1 << 16, kMostKept = 256 };

static bool add_buffer_slots(planish_gpu* gpu, int64_t count) {
  planish_buffer* larger = count > kMostBuffers ? NULL : calloc(count, sizeof *larger);
  if (!larger) return false;
  if (gpu->buffers) memcpy(larger, gpu->buffers, gpu->num_buffers * sizeof *larger);
  free(gpu->buffers);
  gpu->buffers = larger;
  gpu->num_buffers = count;
  return true;
}

static void* allocate_buffer(void* user, size_t bytes) {
  const planish_session* session = user;
  planish_gpu* gpu = session->gpu;
  int64_t slot = kFirstInputSlot + gpu->num_ports;
  while (slot < gpu->num_buffers && gpu->buffers[slot].owned_bytes) ++slot;
  if (slot == gpu->num_buffers && !add_buffer_slots(gpu, slot + 16)) {
    gpu->failure = planish_rt_fail(PLANISH_OUT_OF_MEMORY, "the session has no room for another buffer");
    return NULL;
  }
  gpu->failure = planish_rt_allocate_on(&gpu->queue, bytes, &gpu->buffers[slot].start.buffer);
  if (gpu->failure != PLANISH_OK) return NULL;
  gpu->buffers[slot].owned_bytes = bytes;
  ++gpu->num_allocations;
  return address_of_slot(slot);
}

static void release_buffer(void* user, void* address, size_t bytes) {
  (void)bytes;
  planish_gpu* gpu = ((planish_session*)user)->gpu;
  planish_buffer* buffer = &gpu->buffers[(uintptr_t)address >> kOffsetBits];
  gpu->queue.driver->release(&gpu->queue, buffer->start.buffer);
  *buffer = (planish_buffer){0};
}

static planish_status find_kernels(planish_gpu* gpu, const planish_device_code* code, void* module) {
  for (int64_t i = 0; i < code->num_kernels; ++i) {
    gpu->kernels[i].info = &code->kernels[i];
    PLANISH_TRY(code->driver->find(&gpu->queue, module, &gpu->kernels[i]));
  }
  return PLANISH_OK;
}

static int64_t count_verdicts(const planish_entry* entry) { return entry->num_verdicts; }

planish_status planish_rt_gpu_create(planish_session* session, const planish_session_options* options) {
  const planish_program* program = session->program;
  planish_gpu* gpu = session->gpu = calloc(1, sizeof *gpu);
  if (gpu) {
    gpu->first_output_port = most_of(program, count_inputs);
    gpu->num_ports = gpu->first_output_port + most_of(program, count_outputs);
    gpu->kernels = calloc(program->device->num_kernels + 1, sizeof *gpu->kernels);
    gpu->ports = calloc(gpu->num_ports + 1, sizeof *gpu->ports);
    gpu->transfers = calloc(gpu->num_ports + 1, sizeof *gpu->transfers);
    gpu->fetched_verdicts = calloc(most_of(program, count_verdicts) + 1, kPlanishVerdictPitch * sizeof(int64_t));
  }
  if (!gpu || !gpu->kernels || !gpu->ports || !gpu->transfers || !gpu->fetched_verdicts ||
      !add_buffer_slots(gpu, kFirstInputSlot + gpu->num_ports))
    return planish_rt_fail(PLANISH_OUT_OF_MEMORY, "no memory for the session");
  gpu->keeps_tensors = options->flags & PLANISH_SESSION_DEVICE_TENSORS;
  session->memory = (planish_host){.user = session, .allocate = allocate_buffer, .release = release_buffer};

  const planish_resident* resident = NULL;
  PLANISH_TRY(planish_rt_settle(session->model, options, &gpu->queue, &resident));
  gpu->weights = resident->weights;
  session->weights = address_of_slot(kWeightsSlot);
  gpu->queue.driver->enter(&gpu->queue);
  const planish_status status = find_kernels(gpu, program->device, resident->module);
  gpu->queue.driver->leave(&gpu->queue);
  return status;
}

planish_kept* planish_rt_keep(planish_gpu* gpu, void (*release)(planish_queue*, planish_kept*), const void* key,
                              size_t key_bytes) {
  planish_kept* kept = gpu->kept;
  while (kept && (kept->release != release || memcmp(kept->key, key, key_bytes) != 0)) kept = kept->next;
  if (kept) return kept;
  kept = calloc(1, sizeof *kept);
  if (!kept) {
    planish_rt_fail(PLANISH_OUT_OF_MEMORY, "no memory for a call of a vendor's library");
    return NULL;
  }
  *kept = (planish_kept){.next = gpu->kept, .release = release};
  memcpy(kept->key, key, key_bytes);
  ++gpu->num_kept;
  return gpu->kept = kept;
}

static void release_kept(planish_gpu* gpu) {
  for (; gpu->kept; --gpu->num_kept) {
    planish_kept* first = gpu->kept;
    gpu->kept = first->next;
    first->release(&gpu->queue, first);
    free(first);
  }
}

static void release_device_objects(planish_session* session) {
  planish_gpu* gpu = session->gpu;
  const planish_driver* driver = gpu->queue.driver;
  driver->enter(&gpu->queue);
  release_kept(gpu);
  if (gpu->staging.uploads.memory) driver->release_pinned(&gpu->queue, gpu->staging.uploads.memory);
  if (gpu->staging.downloads.memory) driver->release_pinned(&gpu->queue, gpu->staging.downloads.memory);
  for (int i = 0; gpu->timing.marks && i < kMostMarks; ++i) {
    if (gpu->timing.marks[i].event) driver->drop_event(gpu->timing.marks[i].event);
  }
  for (int i = 0; i < kMostRecordings; ++i) {
    if (gpu->recordings[i].graph) driver->drop_graph(gpu->recordings[i].graph);
  }
  for (int64_t i = 0; i < gpu->num_buffers; ++i) {
    if (gpu->buffers[i].owned_bytes) driver->release(&gpu->queue, gpu->buffers[i].start.buffer);
  }
  for (int64_t i = 0; i < session->program->device->num_kernels; ++i) {
    if (gpu->kernels[i].handle) driver->forget(gpu->kernels[i].handle);
  }
  driver->leave(&gpu->queue);
}

void planish_rt_gpu_destroy(planish_session* session) {
  planish_gpu* gpu = session->gpu;
  if (gpu->queue.driver) release_device_objects(session);
  planish_rt_close_queue(&gpu->queue);
  const planish_host* host = &session->model->host;
  for (int64_t i = gpu->first_output_port; gpu->ports && i < gpu->num_ports; ++i) {
    const planish_region staged = gpu->ports[i].staged;
    if (staged.memory) host->release(host->user, staged.memory, staged.bytes);
  }
  free(gpu->kernels);
  free(gpu->buffers);
  free(gpu->ports);
  free(gpu->transfers);
  free(gpu->timing.marks);
  free(gpu->fetched_verdicts);
  free(gpu);
}

void planish_rt_gpu_enter(planish_session* session) {
  planish_gpu* gpu = session->gpu;
  gpu->queue.driver->enter(&gpu->queue);
  gpu->is_idle = false;
  gpu->checks_at_once = false;
  gpu->timing.count = 0;
  if (gpu->num_kept > kMostKept) release_kept(gpu);
}

planish_status planish_rt_gpu_wait(planish_session* session) {
  return session->gpu->queue.driver->wait(&session->gpu->queue);
}

planish_status planish_rt_gpu_leave(planish_session* session, planish_status status) {
  const planish_status finished = session->gpu->is_idle ? PLANISH_OK : planish_rt_gpu_wait(session);
  session->gpu->queue.driver->leave(&session->gpu->queue);
  return finished == PLANISH_OK ? status : finished;
}

int64_t* planish_rt_arguments(planish_session* session) { return session->gpu->arguments; }

int64_t planish_rt_fetch(planish_session* session, const void* from, int64_t bytes) {
  planish_gpu* gpu = session->gpu;
  return gpu->queue.driver->read(&gpu->queue, gpu->arguments, place_of(gpu, from), bytes);
}

int64_t planish_rt_launch(planish_session* session, int64_t number) {
  planish_gpu* gpu = session->gpu;
  const planish_kernel* kernel = &gpu->kernels[number];
  if (!kernel->handle) return PLANISH_OK;
  const int64_t* blocks = gpu->arguments;
  const int64_t* threads = gpu->arguments + 3;
  double num_threads = 1;
  for (int axis = 0; axis < 3; ++axis) {
    if (blocks[axis] <= 0 || threads[axis] <= 0) return PLANISH_OK;
    num_threads *= (double)threads[axis];
  }
  if (num_threads > (double)kernel->most_threads) {
    return planish_rt_fail(PLANISH_INVALID_ARGUMENT,
                           "too many threads in a block: the kernel asks for %ld x %ld x %ld, and %s:%d allows it %ld; "
                           "split the loop by a smaller factor",
                           threads[0], threads[1], threads[2], gpu->queue.driver->name, gpu->queue.id,
                           kernel->most_threads);
  }
  /* Generated code stops counting an axis's blocks here. */
  if (blocks[0] >= INT32_MAX - 1 || blocks[1] >= INT32_MAX - 1 || blocks[2] >= INT32_MAX - 1)
    return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "a kernel needs 2^31 blocks or more; use smaller inputs");
  const int64_t* values = gpu->arguments + 6;
  planish_place buffers[kPlanishMostArguments];
  for (int64_t i = 0; i < kernel->info->num_buffers; ++i)
    buffers[i] = place_of(gpu, (const void*)values[i]); /* NOLINT(performance-no-int-to-ptr) */
  const planish_launch launch = {blocks, threads, buffers, values + kernel->info->num_buffers};
  gpu->is_idle = false;
  return gpu->queue.driver->launch(&gpu->queue, kernel, &launch);
}
