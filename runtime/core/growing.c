#include "runtime/core/growing.h"

#include "runtime/core/error.h"
#include "runtime/core/memory.h"
#include "runtime/core/objects.h"

static void release_region(planish_session* session, planish_region region) {
  const planish_host* host = &session->memory;
  if (region.memory && !session->arena_is_callers) host->release(host->user, region.memory, region.bytes);
}

void planish_rt_release_growing(planish_session* session) {
  for (int64_t i = 0; i < session->num_growing; ++i) {
    release_region(session, session->growing[i]);
    session->growing[i] = (planish_region){0};
  }
  session->num_growing = 0;
}

static planish_status allocate_region(planish_session* session, planish_region* region) {
  const planish_host* host = &session->memory;
  if (!session->arena_is_callers) {
    region->memory = host->allocate(host->user, region->bytes);
    return region->memory ? PLANISH_OK : planish_rt_out_of_memory(session, region->bytes);
  }
  const size_t start = (session->arena_used + 63) / 64 * 64;
  if (start + region->bytes > session->arena_capacity) {
    return planish_rt_fail(PLANISH_OUT_OF_MEMORY, "the arena has %zu bytes, and these inputs need at least %zu",
                           session->arena_capacity, start + region->bytes);
  }
  region->memory = session->arena + start;
  session->arena_used = start + region->bytes;
  return PLANISH_OK;
}

planish_status planish_rt_check_callers_output(const planish_session* session, int64_t temporary, int64_t bytes) {
  const planish_entry_info* info = session->entry->info;
  const planish_region given = session->callers_memory[temporary];
  int64_t output = 0;
  while (session->entry->output_temporaries[output] != temporary) ++output;
  if ((size_t)bytes > given.bytes) return no_room_for(info->outputs[output], given.bytes, bytes);
  /* A KV cache that grows in its past's memory would overwrite heads that it has yet to move. */
  const int64_t* shape = session->input_shapes;
  for (int64_t i = 0; i < info->num_inputs; ++i) {
    int64_t input_bytes = info->inputs[i]->dtype.bits / 8;
    for (int32_t axis = 0; axis < info->inputs[i]->ndim; ++axis) input_bytes *= *shape++;
    if (session->buffers[i] != given.memory || bytes == 0 || input_bytes == 0 || input_bytes == bytes) continue;
    return planish_rt_fail(PLANISH_INVALID_ARGUMENT,
                           "output '%s' has the memory of input '%s', but another size; give it memory of its own",
                           info->outputs[output]->name, info->inputs[i]->name);
  }
  return PLANISH_OK;
}

int64_t planish_rt_reserve(planish_session* session, int64_t temporary, int64_t number, int64_t bytes,
                           int64_t keeps_contents) {
  void** buffer = &temporary_buffers(session)[temporary];
  if (session->callers_memory[temporary].memory) return planish_rt_check_callers_output(session, temporary, bytes);

  const bool is_exact = session->separate_bytes != NULL;
  if (is_exact) number = temporary;
  if (number >= session->num_growing) session->num_growing = number + 1;
  planish_region* held = &session->growing[number];
  if (is_exact ? bytes > 0 && (size_t)bytes != held->bytes : (size_t)bytes > held->bytes) {
    /* With room to spare, so that what grows in a loop seldom moves. */
    planish_region larger = {NULL, is_exact || held->bytes == 0 ? bytes : bytes + bytes / 2};
    PLANISH_TRY(allocate_region(session, &larger));
    const int64_t kept = held->bytes < larger.bytes ? (int64_t)held->bytes : bytes;
    const int64_t status = planish_rt_copy(session, larger.memory, held->memory, keeps_contents ? kept : 0);
    release_region(session, *held);
    *held = larger;
    if (status != PLANISH_OK) return status;
  }
  *buffer = held->memory;
  return PLANISH_OK;
}
