#include "runtime/gpu/replay.h"

#include "runtime/core/steps.h"
#include "runtime/gpu/session.h"

static uint64_t mixed(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
  hash = (hash ^ hash >> 32) * UINT64_C(0xd6e8feb86659fd93);
  return hash ^ hash >> 32;
}

static uint64_t key_of_run(const planish_session* session) {
  const planish_entry* entry = session->entry;
  uint64_t hash = mixed(1, (uintptr_t)entry);
  /* Not the number of threads, nor the run's number or entropy. */
  for (int64_t i = kPlanishEntropy + 1; i < entry->num_sizes; ++i) hash = mixed(hash, session->sizes[i]);
  /* A program that can be replayed has no imports, so these are all addresses of the device. */
  for (int64_t i = 0; i < count_buffers(entry); ++i) {
    const planish_place place = place_of(session->gpu, session->buffers[i]);
    hash = mixed(mixed(hash, (uintptr_t)place.buffer), place.offset);
  }
  return hash;
}

planish_status planish_rt_run_or_replay(planish_session* session, planish_status (*run)(planish_session*)) {
  planish_gpu* gpu = session->gpu;
  const planish_driver* driver = gpu->queue.driver;
  if (!driver->replay || !session->program->device->is_replayable || session->step_seconds) return run(session);

  const uint64_t key = key_of_run(session);
  planish_recording* found = gpu->recordings;
  while (found < gpu->recordings + kMostRecordings && found->key != key) ++found;
  if (found == gpu->recordings + kMostRecordings) {
    planish_recording* oldest = &gpu->recordings[gpu->num_recordings++ % kMostRecordings];
    if (oldest->graph) driver->drop_graph(oldest->graph);
    *oldest = (planish_recording){key, NULL};
    return run(session);
  }
  if (!found->graph) {
    planish_status status = driver->begin_capture(&gpu->queue);
    if (status != PLANISH_OK) return status;
    status = run(session);
    const planish_status ended = driver->end_capture(&gpu->queue, status == PLANISH_OK ? &found->graph : NULL);
    if (status != PLANISH_OK || ended != PLANISH_OK) return status != PLANISH_OK ? status : ended;
  }
  const planish_status status = (planish_status)planish_rt_begin_step(session, -1);
  return status == PLANISH_OK ? driver->replay(&gpu->queue, found->graph) : status;
}
