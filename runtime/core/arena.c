/* From the inputs' shapes to the address of every buffer. */
#include "runtime/core/error.h"
#include "runtime/core/objects.h"
#include "runtime/os/libc.h"

static planish_status bind_sizes(planish_session* session) {
  const planish_program* program = session->program;
  for (int64_t slot = 1; slot < program->num_sizes; ++slot) session->sizes[slot] = -1;
  if (program->past_slot) session->sizes[program->past_slot] = session->state_length;
  int64_t position = 0;
  for (int64_t i = 0; i < program->info->num_inputs; ++i) {
    const planish_tensor_info* input = program->info->inputs[i];
    if (!session->input_is_set[i]) {
      return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "input '%s' has not been set", input->name);
    }
    for (int axis = 0; axis < input->ndim; ++axis, ++position) {
      const int64_t slot = program->input_size_slots[position];
      const int64_t extent = session->input_shapes[position];
      if (slot == 0) continue;
      if (session->sizes[slot] >= 0 && session->sizes[slot] != extent) {
        return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "input '%s': axis %d is %ld, but '%s' is %ld elsewhere",
                               input->name, axis, extent, input->dim_names[axis], session->sizes[slot]);
      }
      session->sizes[slot] = extent;
    }
  }
  return PLANISH_OK;
}

planish_status planish_rt_plan(planish_session* session) {
  if (session->planned) return PLANISH_OK;
  const planish_program* program = session->program;
  const planish_status status = bind_sizes(session);
  if (status != PLANISH_OK) return status;
  /* The last outputs keep their shapes until the next run starts. */
  int64_t* next_shapes = session->output_shapes + axes_before(program->info->outputs, program->info->num_outputs);
  const int64_t broken = program->plan(session->sizes, next_shapes, session->temporaries);
  if (broken) {
    return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "the inputs' sizes do not fit the model: %s",
                           program->requirements[broken - 1]);
  }
  session->planned = true;
  return PLANISH_OK;
}

static size_t arena_needed(const planish_session* session) {
  size_t needed = 0;
  for (int64_t i = 0; i < session->program->num_temporaries; ++i) {
    const size_t end = session->temporaries[i].offset + session->temporaries[i].bytes;
    if (end > needed && !session->callers_memory[i].memory) needed = end;
  }
  return needed;
}

void planish_rt_release_buffers(planish_session* session) {
  const planish_host* host = &session->memory;
  const planish_program* program = session->program;
  planish_rt_release_slots(session);
  if (session->arena && !session->arena_is_callers) host->release(host->user, session->arena, session->arena_capacity);
  session->arena = NULL;
  session->arena_capacity = 0;
  session->arena_is_callers = false;
  session->has_outputs = false;
  void** buffers = session->buffers + program->info->num_inputs;
  for (int64_t i = 0; session->separate_bytes && i < program->num_weights + program->num_temporaries; ++i) {
    if (session->separate_bytes[i]) host->release(host->user, buffers[i], session->separate_bytes[i]);
    session->separate_bytes[i] = 0;
  }
}

planish_status planish_rt_out_of_memory(const planish_session* session, size_t bytes) {
  if (session->gpu) return planish_rt_gpu_failure(session);
  /* Generated code stops counting here, before a product can overflow. */
  if (bytes >> 47) return planish_rt_fail(PLANISH_OUT_OF_MEMORY, "could not allocate over 128 TiB for the run");
  return planish_rt_fail(PLANISH_OUT_OF_MEMORY, "could not allocate %zu bytes for the run", bytes);
}

static planish_status place_separately(planish_session* session) {
  const planish_host* host = &session->memory;
  const planish_program* program = session->program;
  planish_rt_release_buffers(session);
  void** buffers = session->buffers + program->info->num_inputs;
  for (int64_t i = 0; i < program->num_weights + program->num_temporaries; ++i) {
    const bool is_weight = i < program->num_weights;
    const planish_span span = is_weight ? program->weights[i] : session->temporaries[i - program->num_weights];
    buffers[i] = NULL;
    if (span.bytes == 0 || (!is_weight && session->callers_memory[i - program->num_weights].memory)) continue;
    buffers[i] = host->allocate(host->user, span.bytes);
    if (!buffers[i]) return planish_rt_out_of_memory(session, span.bytes);
    session->separate_bytes[i] = span.bytes;
    if (is_weight) PLANISH_TRY(planish_rt_copy(session, buffers[i], session->weights + span.offset, span.bytes));
  }
  return PLANISH_OK;
}

static planish_status place_in_arena(planish_session* session) {
  const planish_host* host = &session->memory;
  const planish_program* program = session->program;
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
  if (session->arena_is_callers) planish_rt_release_slots(session);
  void** buffers = session->buffers + program->info->num_inputs + program->num_weights;
  for (int64_t i = 0; i < program->num_temporaries; ++i) {
    buffers[i] = session->arena ? session->arena + session->temporaries[i].offset : NULL;
  }
  return PLANISH_OK;
}

planish_status planish_rt_no_room_for(const planish_tensor_info* output, size_t room, int64_t bytes) {
  return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "output '%s' has room for %zu bytes, and these inputs give %ld",
                         output->name, room, bytes);
}

planish_status planish_rt_output_too_large(const planish_session* session, int64_t temporary, int64_t bytes) {
  int64_t output = 0;
  while (session->program->output_temporaries[output] != temporary) ++output;
  return planish_rt_no_room_for(session->program->info->outputs[output], session->callers_memory[temporary].bytes,
                                bytes);
}

static bool is_own_memory(const planish_session* session, const void* address) {
  if ((uintptr_t)address - (uintptr_t)session->arena < session->arena_capacity) return true;
  for (int64_t i = 0; i < session->num_slots; ++i) {
    if ((uintptr_t)address - (uintptr_t)session->slots[i].memory < session->slots[i].bytes) return true;
  }
  return false;
}

static planish_status place_callers_outputs(planish_session* session) {
  const planish_program* program = session->program;
  for (int64_t i = 0; i < program->info->num_outputs; ++i) {
    const int64_t temporary = program->output_temporaries[i];
    const planish_region given = session->callers_memory[temporary];
    if (!given.memory) continue;
    if (given.bytes < (size_t)session->temporaries[temporary].bytes) {
      return planish_rt_output_too_large(session, temporary, session->temporaries[temporary].bytes);
    }
    session->buffers[program->info->num_inputs + program->num_weights + temporary] = given.memory;
  }
  return PLANISH_OK;
}

planish_status planish_rt_place_buffers(planish_session* session) {
  const planish_model_info* info = session->program->info;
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
