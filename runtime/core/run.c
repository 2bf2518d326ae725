#include "runtime/core/run.h"

#include "runtime/core/arena.h"
#include "runtime/core/batch.h"
#include "runtime/core/error.h"
#include "runtime/core/memory.h"
#include "runtime/core/objects.h"
#include "runtime/core/plan.h"
#include "runtime/core/sequence.h"
#include "runtime/core/state.h"
#include "runtime/core/steps.h"
#include "runtime/gpu/checks.h"
#include "runtime/gpu/ports.h"
#include "runtime/gpu/replay.h"
#include "runtime/os/cpu.h"
#include "runtime/os/libc.h"

/* Entropy is drawn for each run, so that the children of a `fork` differ too. */
static planish_status seed_run(planish_session* session) {
  session->sizes[kPlanishRunNumber] = session->repeatable ? 0 : session->runs++;
  session->sizes[kPlanishEntropy] = 0;
  if (session->repeatable || !session->entry->needs_entropy) return PLANISH_OK;
  uint64_t bits = 0;
  if (getentropy(&bits, sizeof bits) != 0)
    return planish_rt_fail(PLANISH_VENDOR_ERROR, "the system gave no entropy for the model's random numbers");
  session->sizes[kPlanishEntropy] = (int64_t)(bits >> 1); /* No size is negative. */
  return PLANISH_OK;
}

static planish_status call_host_function(planish_session* session, planish_host_function function) {
  const uint64_t callers_mode = planish_rt_enter_strict_floats();
  const int64_t status = function(session, session->buffers, session->sizes, session->output_shapes);
  planish_rt_restore_floats(callers_mode);
  /* Beginning no step closes the last one's time. */
  return status == PLANISH_OK ? planish_rt_begin_step(session, -1) : status;
}

static planish_status run_steps(planish_session* session) {
  PLANISH_TRY(seed_run(session));
  return call_host_function(session, session->entry->run);
}

/* Recurrent state cannot be taken back, so it is written after all that can fail or be cancelled. */
static planish_status commit(planish_session* session) {
  session->committing = true;
  const planish_status status = call_host_function(session, session->entry->commit);
  session->committing = false;
  return status;
}

static planish_status run_steps_on_gpu(planish_session* session) {
  PLANISH_TRY(planish_rt_place_verdicts(session));
  PLANISH_TRY(planish_rt_run_or_replay(session, run_steps));
  PLANISH_TRY(planish_rt_finish_outputs(session));
  return planish_rt_judge_verdicts(session);
}

static planish_status run_on_entered_device(planish_session* session) {
  PLANISH_TRY(planish_rt_supply_own_sequence(session));
  planish_rt_place_states(session);
  if (session->gpu) PLANISH_TRY(planish_rt_upload_inputs(session));
  PLANISH_TRY(planish_rt_place_buffers(session));
  PLANISH_TRY(planish_rt_claim_for_batch(session));
  PLANISH_TRY(session->gpu ? run_steps_on_gpu(session) : run_steps(session));
  return commit(session);
}

planish_status planish_rt_run(planish_session* session) {
  PLANISH_REQUIRE(session);
  session->has_outputs = false;
  PLANISH_TRY(planish_rt_plan(session));
  planish_rt_enter_device(session);
  PLANISH_TRY(planish_rt_leave_device(session, run_on_entered_device(session)));
  session->has_outputs = true;
  planish_rt_advance_own_sequence(session);
  return PLANISH_OK;
}

planish_status planish_rt_run_profiled(planish_session* session, double* seconds) {
  PLANISH_REQUIRE(session);
  if (session->entry->info->num_steps > 0) PLANISH_REQUIRE(seconds);
  for (int64_t i = 0; i < session->entry->info->num_steps; ++i) seconds[i] = 0;
  session->step_seconds = seconds;
  session->step = -1;
  const planish_status status = planish_rt_run(session);
  session->step_seconds = NULL;
  return status;
}

void planish_rt_cancel(planish_session* session) {
  if (session) atomic_store(&session->cancelled, true);
}
