#include "runtime/core/state.h"

#include "runtime/core/checkpoints.h"
#include "runtime/core/error.h"
#include "runtime/core/holders.h"
#include "runtime/core/memory.h"
#include "runtime/core/objects.h"

/* No allocator grants more, and no product of a count that is checked against it overflows. */
static const int64_t kMostStateBytes = INT64_C(1) << 46;

static char* unit_of(const planish_session* session, int64_t state, int64_t index) {
  return (char*)session->states[state].memory + index * session->program->info->states[state]->bytes;
}

static planish_status grow_state(planish_session* session, int64_t state, int64_t count, int64_t room) {
  const planish_state_info* info = session->program->info->states[state];
  if (room > kMostStateBytes / info->bytes)
    return planish_rt_fail(PLANISH_OUT_OF_MEMORY, "could not allocate %ld %ss", count,
                           planish_rt_unit_name(info->pool));
  const size_t kept = session->pool_sizes[pool_of(session, info)] * info->bytes;
  const size_t needed = room * info->bytes;
  planish_region* held = &session->states[state];
  if (needed > held->bytes) {
    /* Growing by half at least makes the copies cost a constant for each page. */
    size_t roomy = session->separate_bytes ? 0 : held->bytes + held->bytes / 2;
    /* A huge page is resident whole, so room to spare is no reason to take one. */
    if (needed <= kPlanishHugePage / 2 && roomy > kPlanishHugePage / 2) roomy = kPlanishHugePage / 2;
    planish_region larger = {NULL, needed > roomy ? needed : roomy};
    larger.memory = session->memory.allocate(session->memory.user, larger.bytes);
    if (!larger.memory) return planish_rt_out_of_memory(session, larger.bytes);
    const planish_status status = planish_rt_copy(session, larger.memory, held->memory, (int64_t)kept);
    const planish_region unused = status == PLANISH_OK ? *held : larger;
    if (unused.memory) session->memory.release(session->memory.user, unused.memory, unused.bytes);
    PLANISH_TRY(status);
    *held = larger;
  }
  return planish_rt_clear(session, (char*)held->memory + kept, count * info->bytes - kept);
}

/* The states move one at a time, so no more than one layer's keys or values are ever held twice. */
planish_status planish_rt_grow_pool(planish_session* session, int64_t pool, int64_t count, int64_t room) {
  if (count < session->pool_sizes[pool]) count = session->pool_sizes[pool];
  if (room < count) room = count;
  if (count == session->pool_sizes[pool] && room <= session->pool_rooms[pool]) return PLANISH_OK;
  const planish_model_info* info = session->program->info;
  for (int64_t i = 0; i < info->num_states; ++i) {
    if (pool_of(session, info->states[i]) == pool) PLANISH_TRY(grow_state(session, i, count, room));
  }
  session->pool_sizes[pool] = count;
  if (room > session->pool_rooms[pool]) session->pool_rooms[pool] = room;
  return PLANISH_OK;
}

void planish_rt_place_states(planish_session* session) {
  const planish_entry* entry = session->entry;
  for (int64_t i = 0; i < entry->num_states; ++i) state_buffers(session)[i] = session->states[entry->states[i]].memory;
}

void planish_rt_release_states(planish_session* session) {
  planish_rt_release_checkpoints(session);
  const planish_host* host = &session->memory;
  for (int64_t i = 0; i < session->program->info->num_states; ++i) {
    if (session->states[i].memory) host->release(host->user, session->states[i].memory, session->states[i].bytes);
  }
}

static planish_status check_pool(const planish_session* session, int64_t pool) {
  PLANISH_REQUIRE(session);
  if (pool >= 0 && pool < kPlanishPools) return PLANISH_OK;
  return planish_rt_fail(PLANISH_INVALID_ARGUMENT,
                         "there is no pool %ld; expected PLANISH_PAGES, PLANISH_SLOTS or PLANISH_WINDOW_PAGES", pool);
}

static planish_status check_units(const planish_session* session, int64_t pool, int64_t first, size_t count) {
  PLANISH_TRY(check_pool(session, pool));
  const int64_t size = session->pool_sizes[actual_pool(session, pool)];
  if (first >= 0 && first <= size && count <= (size_t)(size - first)) return PLANISH_OK;
  return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "there is no %s %ld; the session has %ld",
                         planish_rt_unit_name(pool), first < 0 || first > size ? first : size, size);
}

planish_status planish_rt_pool_size(const planish_session* session, int64_t pool, int64_t* count) {
  PLANISH_TRY(check_pool(session, pool));
  PLANISH_REQUIRE(count);
  *count = session->pool_sizes[actual_pool(session, pool)];
  return PLANISH_OK;
}

planish_status planish_rt_pool_reserve(planish_session* session, int64_t pool, int64_t count) {
  PLANISH_TRY(check_pool(session, pool));
  if (count < 0 || count > kMostStateBytes) {
    return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "cannot reserve %ld %ss; expected 0 to 2^46", count,
                           planish_rt_unit_name(pool));
  }
  session->planned = false;
  planish_rt_enter_device(session);
  return planish_rt_leave_device(session, planish_rt_grow_pool(session, actual_pool(session, pool), count, count));
}

/* Gives pages or slots that are about to be overwritten a new holder. Fails for those of the session's own sequence. */
static planish_status hand_over(planish_session* session, int64_t pool, int64_t first, int64_t count,
                                planish_holder holder) {
  for (int64_t i = first; i < first + count; ++i) PLANISH_TRY(planish_rt_check_not_own(session, pool, i));
  session->planned = false; /* The own sequence may have planned to take one of them. */
  for (int64_t i = first; i < first + count; ++i) PLANISH_TRY(planish_rt_set_holder(session, pool, i, holder));
  return PLANISH_OK;
}

/* Clears the page or slot `to` if `from` is negative. */
static planish_status overwrite_unit(planish_session* session, int64_t pool, int64_t to, int64_t from) {
  const planish_model_info* info = session->program->info;
  planish_status status = PLANISH_OK;
  planish_rt_enter_device(session);
  for (int64_t i = 0; i < info->num_states && status == PLANISH_OK; ++i) {
    if (pool_of(session, info->states[i]) != pool) continue;
    char* target = unit_of(session, i, to);
    status = from < 0 ? planish_rt_clear(session, target, info->states[i]->bytes)
                      : planish_rt_copy(session, target, unit_of(session, i, from), info->states[i]->bytes);
  }
  return planish_rt_leave_device(session, status);
}

planish_status planish_rt_pool_copy(planish_session* session, int64_t pool, int64_t to, int64_t from) {
  PLANISH_TRY(check_units(session, pool, to, 1));
  PLANISH_TRY(check_units(session, pool, from, 1));
  if (to == from) return PLANISH_OK;
  pool = actual_pool(session, pool);
  const bool is_emptied = planish_rt_holder(session, pool, from) == kPlanishEmptied;
  PLANISH_TRY(hand_over(session, pool, to, 1, is_emptied ? kPlanishEmptied : kPlanishCaller));
  return overwrite_unit(session, pool, to, from);
}

planish_status planish_rt_pool_clear(planish_session* session, int64_t pool, int64_t index) {
  PLANISH_TRY(check_units(session, pool, index, 1));
  pool = actual_pool(session, pool);
  PLANISH_TRY(hand_over(session, pool, index, 1, kPlanishNobody));
  return overwrite_unit(session, pool, index, -1);
}

static planish_status check_transfer(const planish_session* session, int64_t state, int64_t first, const void* memory,
                                     size_t bytes) {
  PLANISH_REQUIRE(session);
  if (bytes > 0) PLANISH_REQUIRE(memory);
  PLANISH_TRY(planish_rt_check_index("state", state, session->program->info->num_states));
  const planish_state_info* info = session->program->info->states[state];
  if (bytes % info->bytes == 0) return check_units(session, pool_of(session, info), first, bytes / info->bytes);
  return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "state '%s' has %ld bytes in each %s; expected a multiple, not %zu",
                         info->name, info->bytes, planish_rt_unit_name(info->pool), bytes);
}

planish_status planish_rt_read_state(planish_session* session, int64_t state, int64_t first, void* memory,
                                     size_t bytes) {
  PLANISH_TRY(check_transfer(session, state, first, memory, bytes));
  if (bytes == 0) return PLANISH_OK;
  planish_rt_enter_device(session);
  return planish_rt_leave_device(session,
                                 planish_rt_copy_to_host(session, memory, unit_of(session, state, first), bytes));
}

planish_status planish_rt_write_state(planish_session* session, int64_t state, int64_t first, const void* memory,
                                      size_t bytes) {
  PLANISH_TRY(check_transfer(session, state, first, memory, bytes));
  if (bytes == 0) return PLANISH_OK;
  const planish_state_info* info = session->program->info->states[state];
  PLANISH_TRY(hand_over(session, pool_of(session, info), first, (int64_t)bytes / info->bytes, kPlanishCaller));
  planish_rt_enter_device(session);
  return planish_rt_leave_device(session,
                                 planish_rt_copy_from_host(session, unit_of(session, state, first), memory, bytes));
}
