#include "runtime/core/holders.h"

#include "runtime/core/error.h"
#include "runtime/core/objects.h"
#include "runtime/os/libc.h"

const char* planish_rt_unit_name(int64_t pool) {
  return pool == PLANISH_PAGES ? "page" : (pool == PLANISH_SLOTS ? "slot" : "window page");
}

/* A pool without a state has nothing to overwrite, though a run still names pages in it. */
static bool has_states(const planish_session* session, int64_t pool) {
  const planish_model_info* info = session->program->info;
  for (int64_t i = 0; i < info->num_states; ++i) {
    if (pool_of(session, info->states[i]) == pool) return true;
  }
  return false;
}

static int64_t count_own(const planish_session* session, int64_t pool) {
  const int64_t length = session->sequence_length;
  return pool == PLANISH_PAGES ? blocks_for(length) : pool == PLANISH_SLOTS && length > 0;
}

planish_holder planish_rt_holder(const planish_session* session, int64_t pool, int64_t index) {
  if (index < count_own(session, pool)) return kPlanishOwnSequence;
  return index < session->num_holders[pool] ? session->holders[pool][index] : kPlanishNobody;
}

planish_status planish_rt_set_holder(planish_session* session, int64_t pool, int64_t index, planish_holder holder) {
  if (planish_rt_holder(session, pool, index) == holder || !has_states(session, pool)) return PLANISH_OK;
  if (index >= session->num_holders[pool]) {
    const int64_t count = 2 * session->pool_sizes[pool];
    uint8_t* holders = calloc(count, sizeof *holders);
    if (!holders) return planish_rt_fail(PLANISH_OUT_OF_MEMORY, "no memory for the session");
    if (session->holders[pool]) memcpy(holders, session->holders[pool], session->num_holders[pool]);
    free(session->holders[pool]);
    session->holders[pool] = holders;
    session->num_holders[pool] = count;
  }
  session->holders[pool][index] = holder;
  return PLANISH_OK;
}

void planish_rt_note_emptied(planish_session* session) {
  for (int pool = 0; pool < kPlanishPools; ++pool) {
    for (int64_t i = 0; i < session->num_holders[pool]; ++i) {
      if (session->holders[pool][i] == kPlanishCaller) session->holders[pool][i] = kPlanishEmptied;
    }
  }
}

planish_status planish_rt_check_not_own(const planish_session* session, int64_t pool, int64_t index) {
  if (planish_rt_holder(session, pool, index) != kPlanishOwnSequence || !has_states(session, pool)) return PLANISH_OK;
  int64_t end = index + 1;
  for (int64_t later = end; later < session->pool_sizes[pool]; ++later) {
    if (planish_rt_holder(session, pool, later) == kPlanishOwnSequence) end = later + 1;
  }
  return planish_rt_fail(PLANISH_INVALID_ARGUMENT,
                         "%s %ld holds the session's own sequence; use one from %ld on, or another session",
                         planish_rt_unit_name(pool), index, end);
}

planish_status planish_rt_check_room_for_own(const planish_session* session, int64_t pool, int64_t count) {
  for (int64_t index = count_own(session, pool); index < count; ++index) {
    if (planish_rt_holder(session, pool, index) != kPlanishCaller) continue;
    return planish_rt_fail(PLANISH_INVALID_ARGUMENT,
                           "the session's own sequence needs %s %ld, which holds a sequence of a batched entry; give "
                           "it up with pool_clear, after a pool_copy to keep it, or use another session",
                           planish_rt_unit_name(pool), index);
  }
  return PLANISH_OK;
}
