/* Memory for the temporaries whose size depends on data. It is kept from run to run. */
#include "runtime/core/error.h"
#include "runtime/core/objects.h"
#include "runtime/os/libc.h"

static void release_slot(planish_session* session, planish_region slot) {
  const planish_host* host = &session->memory;
  if (slot.memory && !session->arena_is_callers) host->release(host->user, slot.memory, slot.bytes);
}

void planish_rt_release_slots(planish_session* session) {
  for (int64_t i = 0; i < session->num_slots; ++i) {
    release_slot(session, session->slots[i]);
    session->slots[i] = (planish_region){0};
  }
  session->num_slots = 0;
}

static planish_status allocate_slot(planish_session* session, planish_region* slot) {
  const planish_host* host = &session->memory;
  if (!session->arena_is_callers) {
    slot->memory = host->allocate(host->user, slot->bytes);
    return slot->memory ? PLANISH_OK : planish_rt_out_of_memory(session, slot->bytes);
  }
  const size_t start = (session->arena_used + 63) / 64 * 64;
  if (start + slot->bytes > session->arena_capacity) {
    return planish_rt_fail(PLANISH_OUT_OF_MEMORY, "the arena has %zu bytes, and these inputs need at least %zu",
                           session->arena_capacity, start + slot->bytes);
  }
  slot->memory = session->arena + start;
  session->arena_used = start + slot->bytes;
  return PLANISH_OK;
}

int64_t planish_rt_reserve(planish_session* session, int64_t temporary, int64_t slot, int64_t bytes,
                           int64_t keeps_contents) {
  const planish_program* program = session->program;
  void** buffer = &session->buffers[program->info->num_inputs + program->num_weights + temporary];
  const planish_region given = session->callers_memory[temporary];
  if (given.memory)
    return (size_t)bytes > given.bytes ? planish_rt_output_too_large(session, temporary, bytes) : PLANISH_OK;

  const bool is_exact = session->separate_bytes != NULL;
  if (is_exact) slot = temporary;
  if (slot >= session->num_slots) session->num_slots = slot + 1;
  planish_region* held = &session->slots[slot];
  if (is_exact ? bytes > 0 && (size_t)bytes != held->bytes : (size_t)bytes > held->bytes) {
    /* With room to spare, so that what grows in a loop seldom moves. */
    planish_region larger = {NULL, is_exact || held->bytes == 0 ? bytes : bytes + bytes / 2};
    PLANISH_TRY(allocate_slot(session, &larger));
    const int64_t kept = held->bytes < larger.bytes ? (int64_t)held->bytes : bytes;
    const int64_t status = planish_rt_copy(session, larger.memory, held->memory, keeps_contents ? kept : 0);
    release_slot(session, *held);
    *held = larger;
    if (status != PLANISH_OK) return status;
  }
  *buffer = held->memory;
  return PLANISH_OK;
}

int64_t planish_rt_copy(planish_session* session, void* to, const void* from, int64_t bytes) {
  if (bytes <= 0) return PLANISH_OK;
  if (session->gpu) return planish_rt_gpu_copy(session, to, from, bytes);
  memcpy(to, from, bytes);
  return PLANISH_OK;
}
