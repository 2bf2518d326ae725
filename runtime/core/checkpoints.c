#include "runtime/core/checkpoints.h"

#include "runtime/core/error.h"
#include "runtime/core/holders.h"
#include "runtime/core/memory.h"
#include "runtime/core/objects.h"
#include "runtime/core/window.h"
#include "runtime/os/libc.h"

static size_t bytes_of_slot(const planish_model_info* info) {
  size_t bytes = 0;
  for (int64_t i = 0; i < info->num_states; ++i) {
    if (info->states[i]->pool == PLANISH_SLOTS) bytes += info->states[i]->bytes;
  }
  return bytes;
}

/* Copies slot 0 of each state to the checkpoint, or back. */
static planish_status copy_slot(planish_session* session, const planish_checkpoint* checkpoint, bool restores) {
  const planish_model_info* info = session->program->info;
  char* next = checkpoint->slot.memory;
  for (int64_t i = 0; i < info->num_states; ++i) {
    if (info->states[i]->pool != PLANISH_SLOTS) continue;
    char* own = session->states[i].memory;
    PLANISH_TRY(planish_rt_copy(session, restores ? own : next, restores ? next : own, info->states[i]->bytes));
    next += info->states[i]->bytes;
  }
  return PLANISH_OK;
}

/* The checkpoint's memory moves behind those in use, where the next one finds it. */
static void drop_checkpoint(planish_session* session, int64_t index) {
  planish_checkpoint* all = session->checkpoints;
  const planish_checkpoint dropped = all[index];
  for (--session->num_checkpoints; index < session->num_checkpoints; ++index) all[index] = all[index + 1];
  all[index] = dropped;
}

/* How likely the next sequence is to part from this one before `position`, in arbitrary units. Sequences part either
 * anywhere, or near the end. */
static double chance_of_parting_before(const planish_session* session, int64_t position) {
  const double near = 4 * kPlanishPagePositions;
  const double end = (double)session->sequence_length;
  return (double)position / end + near / (end - (double)position + near);
}

/* The checkpoint whose loss adds the least to the tokens that one can expect to read again. */
static int64_t least_useful_checkpoint(const planish_session* session) {
  const planish_checkpoint* all = session->checkpoints;
  int64_t least = 0;
  double least_loss = 0;
  for (int64_t i = 0; i < session->num_checkpoints; ++i) {
    const int64_t next = i + 1 < session->num_checkpoints ? all[i + 1].length : session->sequence_length;
    const double chance = chance_of_parting_before(session, next) - chance_of_parting_before(session, all[i].length);
    const double loss =
        (double)(all[i].length - (i > 0 ? all[i - 1].length : 0)) * (chance + (all[i].is_fork ? 16 : 0));
    if (i > 0 && loss >= least_loss) continue;
    least = i;
    least_loss = loss;
  }
  return least;
}

static planish_status add_checkpoint(planish_session* session, size_t bytes, bool is_fork) {
  planish_checkpoint* added = &session->checkpoints[session->num_checkpoints];
  if (bytes > 0 && !added->slot.memory) {
    added->slot = (planish_region){session->memory.allocate(session->memory.user, bytes), bytes};
    if (!added->slot.memory) return planish_rt_out_of_memory(session, bytes);
  }
  PLANISH_TRY(copy_slot(session, added, false));
  added->length = session->sequence_length;
  added->is_fork = is_fork;
  ++session->num_checkpoints;
  return PLANISH_OK;
}

planish_status planish_rt_checkpoint_state(planish_session* session, int64_t most, int32_t is_fork) {
  PLANISH_REQUIRE(session);
  if (most < 1 || most > kPlanishMostCheckpoints) {
    return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "cannot keep %ld checkpoints; expected 1 to %d", most,
                           kPlanishMostCheckpoints);
  }
  const planish_model_info* info = session->program->info;
  const int64_t count = session->num_checkpoints;
  if (session->sequence_length == 0 || (bytes_of_slot(info) == 0 && session->window == 0)) return PLANISH_OK;
  if (count > 0 && session->checkpoints[count - 1].length == session->sequence_length) {
    if (is_fork) session->checkpoints[count - 1].is_fork = true;
    return PLANISH_OK;
  }
  while (session->num_checkpoints >= most) drop_checkpoint(session, least_useful_checkpoint(session));
  session->planned = false;
  planish_rt_enter_device(session);
  return planish_rt_leave_device(session, add_checkpoint(session, bytes_of_slot(info), is_fork));
}

void planish_rt_release_checkpoints(planish_session* session) {
  for (int64_t i = 0; i < kPlanishMostCheckpoints; ++i) {
    const planish_region slot = session->checkpoints[i].slot;
    if (slot.memory) session->memory.release(session->memory.user, slot.memory, slot.bytes);
  }
}

static int64_t count_checkpoints_up_to(const planish_session* session, int64_t length) {
  int64_t count = session->num_checkpoints;
  while (count > 0 && session->checkpoints[count - 1].length > length) --count;
  return count;
}

planish_status planish_rt_find_prefix(const planish_session* session, int64_t length, int64_t* kept) {
  PLANISH_REQUIRE(session);
  PLANISH_REQUIRE(kept);
  if (length < 0 || length > session->sequence_length) {
    return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "cannot keep %ld positions of state: the session holds %ld",
                           length, session->sequence_length);
  }
  if (length < session->sequence_length && bytes_of_slot(session->program->info) > 0) {
    const int64_t count = count_checkpoints_up_to(session, length);
    length = count > 0 ? session->checkpoints[count - 1].length : 0;
  }
  /* Within one block, the end needs the fewest pages before it. */
  while (!planish_rt_has_window_at(session, length))
    length = (length - 1) / kPlanishPagePositions * kPlanishPagePositions;
  *kept = length;
  return PLANISH_OK;
}

planish_status planish_rt_truncate_state(planish_session* session, int64_t length) {
  int64_t kept = 0;
  PLANISH_TRY(planish_rt_find_prefix(session, length, &kept));
  if (kept != length) {
    return planish_rt_fail(
        PLANISH_INVALID_ARGUMENT,
        "cannot keep %ld of %ld positions, as %s and has no checkpoint there; keep %ld, which "
        "find_prefix gives, and run the rest again",
        length, session->sequence_length,
        bytes_of_slot(session->program->info) > 0 ? "the state is recurrent" : "a sliding window has moved on", kept);
  }
  const int64_t count = count_checkpoints_up_to(session, length);
  if (length < session->sequence_length && count > 0 && session->checkpoints[count - 1].slot.memory) {
    planish_rt_enter_device(session);
    PLANISH_TRY(planish_rt_leave_device(session, copy_slot(session, &session->checkpoints[count - 1], true)));
  }
  session->num_checkpoints = count;
  if (length != session->sequence_length) session->planned = false;
  session->sequence_length = length;
  planish_rt_trim_window_pages(session);
  if (length == 0) planish_rt_note_emptied(session);
  /* The memory stays, and growing a pool clears it. */
  for (int pool = 0; pool < kPlanishPools && length == 0; ++pool) {
    if (session->pool_sizes[pool] > 0) session->planned = false;
    session->pool_sizes[pool] = 0;
  }
  return PLANISH_OK;
}
