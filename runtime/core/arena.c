#include "runtime/core/arena.h"

#include "runtime/core/error.h"
#include "runtime/core/growing.h"
#include "runtime/core/memory.h"
#include "runtime/core/objects.h"
#include "runtime/core/plan.h"
#include "runtime/os/libc.h"

static size_t arena_needed(const planish_session* session) {
  size_t needed = 0;
  for (int64_t i = 0; i < session->entry->num_temporaries; ++i) {
    const size_t end = session->temporaries[i].offset + session->temporaries[i].bytes;
    if (end > needed && !session->callers_memory[i].memory) needed = end;
  }
  return needed;
}

void planish_rt_release_buffers(planish_session* session) {
  const planish_host* host = &session->memory;
  const planish_entry* entry = session->entry;
  planish_rt_release_growing(session);
  if (session->arena && !session->arena_is_callers) host->release(host->user, session->arena, session->arena_capacity);
  session->arena = NULL;
  session->arena_capacity = 0;
  session->arena_is_callers = false;
  session->has_outputs = false;
  void** buffers = weight_buffers(session);
  for (int64_t i = 0; session->separate_bytes && i < entry->num_weights + entry->num_temporaries; ++i) {
    if (session->separate_bytes[i]) host->release(host->user, buffers[i], session->separate_bytes[i]);
    session->separate_bytes[i] = 0;
  }
}

static planish_status place_separately(planish_session* session) {
  const planish_host* host = &session->memory;
  const planish_entry* entry = session->entry;
  planish_rt_release_buffers(session);
  void** buffers = weight_buffers(session);
  for (int64_t i = 0; i < entry->num_weights + entry->num_temporaries; ++i) {
    const bool is_weight = i < entry->num_weights;
    const planish_span span = is_weight ? entry->weights[i] : session->temporaries[i - entry->num_weights];
    buffers[i] = NULL;
    if (span.bytes == 0 || (!is_weight && session->callers_memory[i - entry->num_weights].memory)) continue;
    buffers[i] = host->allocate(host->user, span.bytes);
    if (!buffers[i]) return planish_rt_out_of_memory(session, span.bytes);
    session->separate_bytes[i] = span.bytes;
    if (is_weight) PLANISH_TRY(planish_rt_copy(session, buffers[i], session->weights + span.offset, span.bytes));
  }
  return PLANISH_OK;
}

static planish_status place_in_arena(planish_session* session) {
  const planish_host* host = &session->memory;
  const planish_entry* entry = session->entry;
  const size_t needed = arena_needed(session);
  if (needed > session->arena_capacity) {
    if (session->arena_is_callers) {
      return planish_rt_fail(PLANISH_OUT_OF_MEMORY, "the arena has %zu bytes, and these inputs need %zu",
                             session->arena_capacity, needed);
    }
    planish_rt_release_buffers(session);
    session->arena = host->allocate(host->user, needed);
    if (!session->arena) return planish_rt_out_of_memory(session, needed);
    session->arena_capacity = needed;
  }
  session->arena_used = needed;
  if (session->arena_is_callers) planish_rt_release_growing(session);
  void** buffers = temporary_buffers(session);
  for (int64_t i = 0; i < entry->num_temporaries; ++i) {
    buffers[i] = session->arena ? session->arena + session->temporaries[i].offset : NULL;
  }
  return PLANISH_OK;
}

static bool is_own_memory(const planish_session* session, const void* address) {
  if ((uintptr_t)address - (uintptr_t)session->arena < session->arena_capacity) return true;
  for (int64_t i = 0; i < session->num_growing; ++i) {
    if ((uintptr_t)address - (uintptr_t)session->growing[i].memory < session->growing[i].bytes) return true;
  }
  return false;
}

static planish_status place_callers_outputs(planish_session* session) {
  const planish_entry* entry = session->entry;
  for (int64_t i = 0; i < entry->info->num_outputs; ++i) {
    const int64_t temporary = entry->output_temporaries[i];
    const planish_region given = session->callers_memory[temporary];
    if (!given.memory) continue;
    PLANISH_TRY(planish_rt_check_callers_output(session, temporary, session->temporaries[temporary].bytes));
    temporary_buffers(session)[temporary] = given.memory;
  }
  return PLANISH_OK;
}

planish_status planish_rt_place_buffers(planish_session* session) {
  const planish_entry_info* info = session->entry->info;
  for (int64_t i = 0; i < info->num_inputs; ++i) {
    if (!is_own_memory(session, session->buffers[i])) continue;
    return planish_rt_fail(PLANISH_INVALID_ARGUMENT,
                           "input '%s' lies in this session's own memory, which the run overwrites; pass a copy",
                           info->inputs[i]->name);
  }
  const int64_t axes = axes_before(info->outputs, info->num_outputs);
  memcpy(session->output_shapes, session->output_shapes + axes, axes * sizeof(int64_t));
  const planish_status status = session->separate_bytes ? place_separately(session) : place_in_arena(session);
  return status == PLANISH_OK ? place_callers_outputs(session) : status;
}

planish_status planish_rt_arena_size(planish_session* session, size_t* bytes) {
  PLANISH_REQUIRE(session);
  PLANISH_REQUIRE(bytes);
  const planish_status status = planish_rt_plan(session);
  if (status == PLANISH_OK) *bytes = arena_needed(session);
  return status;
}

planish_status planish_rt_set_arena(planish_session* session, void* memory, size_t bytes) {
  PLANISH_REQUIRE(session);
  if (session->gpu) return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "a session on a GPU allocates its own arena");
  if ((uintptr_t)memory % 64 != 0) {
    return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "the arena must be aligned to 64 bytes");
  }
  if (session->separate_bytes) {
    return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "a session with separate buffers has no arena");
  }
  planish_rt_release_buffers(session);
  session->arena = memory;
  session->arena_capacity = memory ? bytes : 0;
  session->arena_is_callers = memory != NULL;
  return PLANISH_OK;
}
