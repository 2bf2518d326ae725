/* What a session carries from run to run: buffers that grow by positions, such as a cache of keys and values. */
#include "runtime/core/error.h"
#include "runtime/core/objects.h"
#include "runtime/os/libc.h"

int64_t planish_rt_grow_state(planish_session* session, int64_t state, int64_t bytes) {
  const planish_program* program = session->program;
  const planish_host* host = &session->memory;
  planish_region* held = &session->states[state];
  if ((size_t)bytes > held->bytes) {
    /* With room to spare, which costs no memory until it is used. */
    planish_region larger = {NULL, session->separate_bytes ? bytes : bytes + bytes / 2};
    larger.memory = host->allocate(host->user, larger.bytes);
    if (!larger.memory) return planish_rt_out_of_memory(session, larger.bytes);
    PLANISH_TRY(planish_rt_copy(session, larger.memory, held->memory, (int64_t)held->bytes));
    if (held->memory) host->release(host->user, held->memory, held->bytes);
    *held = larger;
  }
  session->buffers[program->info->num_inputs + program->num_weights + program->num_temporaries + program->num_imports +
                   state] = held->memory;
  return PLANISH_OK;
}

void planish_rt_release_states(planish_session* session) {
  const planish_host* host = &session->memory;
  for (int64_t i = 0; session->states && i < session->program->num_states; ++i) {
    if (session->states[i].memory) host->release(host->user, session->states[i].memory, session->states[i].bytes);
  }
}

planish_status planish_rt_truncate_state(planish_session* session, int64_t length) {
  PLANISH_REQUIRE(session);
  if (length < 0 || length > session->state_length) {
    return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "cannot keep %ld positions of state: the session holds %ld",
                           length, session->state_length);
  }
  if (length != session->state_length) session->planned = false;
  session->state_length = length;
  return PLANISH_OK;
}
