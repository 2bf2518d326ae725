#include "runtime/gpu/replay.h"

#include "runtime/core/steps.h"
#include "runtime/gpu/session.h"

static uint64_t mixed(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
  hash = (hash ^ hash >> 32) * UINT64_C(0xd6e8feb86659fd93);
  return hash ^ hash >> 32;
}

static uint64_t mixed_with_place(uint64_t hash, const planish_gpu* gpu, const void* address) {
  const planish_place place = place_of(gpu, address);
  return mixed(mixed(hash, (uintptr_t)place.buffer), place.offset);
}

/* The weights never move, and the sizes decide where all else lies within the session's allocations. */
static uint64_t key_of_run(const planish_session* session) {
  const planish_entry* entry = session->entry;
  const planish_gpu* gpu = session->gpu;
  uint64_t hash = mixed(mixed(1, (uintptr_t)entry), gpu->num_allocations);
  for (int64_t i = 0; i < entry->num_launch_sizes; ++i) hash = mixed(hash, session->sizes[entry->launch_sizes[i]]);
  for (int64_t i = 0; i < entry->num_inputs; ++i) hash = mixed_with_place(hash, gpu, session->buffers[i]);
  for (int64_t i = 0; i < count_outputs(entry); ++i)
    hash = mixed_with_place(hash, gpu, temporary_buffers(session)[entry->output_temporaries[i]]);
  return hash;
}

/* Succeeds without a graph if another thread broke the capture, as waiting for the whole device does. */
static planish_status capture_run(planish_session* session, planish_status (*run)(planish_session*), void** graph) {
  planish_queue* queue = &session->gpu->queue;
  PLANISH_TRY(queue->driver->begin_capture(queue));
  const planish_status status = run(session);
  void* captured = NULL;
  PLANISH_TRY(queue->driver->end_capture(queue, &captured));
  if (!captured) return status == PLANISH_DEVICE_ERROR ? PLANISH_OK : status;
  if (status == PLANISH_OK) {
    *graph = captured;
  } else {
    queue->driver->drop_graph(captured);
  }
  return status;
}

/* Takes the place of the recording that has gone unused for longest, so that prompts of many lengths do not
 * push out the graph that decodes. */
static void note_first_run(planish_gpu* gpu, uint64_t key) {
  planish_recording* oldest = gpu->recordings;
  for (planish_recording* each = oldest; each < gpu->recordings + kMostRecordings; ++each) {
    if (each->last_use < oldest->last_use) oldest = each;
  }
  if (oldest->graph) gpu->queue.driver->drop_graph(oldest->graph);
  *oldest = (planish_recording){key, NULL, ++gpu->num_uses};
}

planish_status planish_rt_run_or_replay(planish_session* session, planish_status (*run)(planish_session*)) {
  planish_gpu* gpu = session->gpu;
  const planish_driver* driver = gpu->queue.driver;
  if (!driver->replay || !session->program->device->is_replayable || session->step_seconds || gpu->checks_at_once)
    return run(session);

  const uint64_t key = key_of_run(session);
  planish_recording* found = gpu->recordings;
  while (found < gpu->recordings + kMostRecordings && found->key != key) ++found;
  if (found == gpu->recordings + kMostRecordings) {
    note_first_run(gpu, key);
    return run(session);
  }
  found->last_use = ++gpu->num_uses;
  if (!found->graph) PLANISH_TRY(capture_run(session, run, &found->graph));
  if (!found->graph) return run(session);
  PLANISH_TRY(planish_rt_begin_step(session, -1));
  return driver->replay(&gpu->queue, found->graph);
}
