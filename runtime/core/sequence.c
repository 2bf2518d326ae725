#include "runtime/core/sequence.h"

#include "runtime/core/error.h"
#include "runtime/core/holders.h"
#include "runtime/core/objects.h"
#include "runtime/core/state.h"
#include "runtime/core/window.h"
#include "runtime/gpu/ports.h"
#include "runtime/os/libc.h"

static int64_t count_supplied(const planish_entry* entry) { return entry->num_inputs - entry->info->num_inputs; }

static const int64_t* size_places_of(const planish_entry* entry, int64_t sequence_input) {
  return entry->input_size_places + axes_before(entry->inputs, entry->info->num_inputs + sequence_input);
}

static int64_t count_rows(const planish_session* session) {
  const planish_entry* entry = session->entry;
  const int64_t place = *size_places_of(entry, kPlanishPositions);
  return place ? session->sizes[place] : entry->inputs[entry->info->num_inputs + kPlanishPositions]->shape[0];
}

static int64_t count_blocks(const planish_session* session) {
  return blocks_for(session->sequence_length + count_rows(session));
}

/* The width of the block table, or the room in a pool, that kernels see for `blocks`. A GPU's launches depend on it, so
 * there it grows in steps of 8, 12, 16, 24 and so on, and one recorded graph serves hundreds of tokens. */
static int64_t with_spare_blocks(const planish_session* session, int64_t blocks) {
  if (!session->entry->ignores_spare_pages || session->separate_bytes) return blocks;
  int64_t step = 4;
  while (4 * step < blocks) step *= 2;
  return blocks <= 2 * step ? 2 * step : (blocks + step - 1) / step * step;
}

static int64_t count_columns(const planish_session* session) {
  return with_spare_blocks(session, count_blocks(session));
}

static bool reuses_window_pages(const planish_session* session) {
  return session->window > 0 && find_sequence_input(session->entry, kPlanishWindowTable) >= 0;
}

/* How many pages or slots the sequence has after this run. */
static int64_t count_needed(const planish_session* session, int pool) {
  if (pool == PLANISH_PAGES) return count_blocks(session);
  if (pool == PLANISH_SLOTS) return find_sequence_input(session->entry, kPlanishSequenceSlots) >= 0;
  if (!reuses_window_pages(session)) return 0;
  const int64_t count = planish_rt_count_window_pages(session, count_blocks(session));
  return count > session->pool_sizes[pool] ? count : session->pool_sizes[pool];
}

void planish_rt_size_own_sequence(planish_session* session) {
  if (count_supplied(session->entry) == 0) return;
  int64_t* sizes = session->sizes;
  const int64_t* table = size_places_of(session->entry, kPlanishBlockTable);
  sizes[kPlanishPast] = session->sequence_length;
  sizes[table[0]] = 1;
  sizes[table[1]] = count_columns(session);
  for (int pool = 0; pool < kPlanishPools; ++pool) {
    /* Kernels see the room for every column, though the pool holds only the pages that are in use. */
    int64_t needed = count_needed(session, pool);
    if (pool == PLANISH_PAGES || (pool == PLANISH_WINDOW_PAGES && needed > 0))
      needed = with_spare_blocks(session, needed);
    if (sizes[kPlanishPoolSizes + pool] < needed) sizes[kPlanishPoolSizes + pool] = needed;
  }
}

static planish_status count_past(planish_session* session, int64_t last) {
  if (last < session->num_counting) return PLANISH_OK;
  const int64_t count = 2 * last + kPlanishPagePositions;
  int64_t* numbers = calloc(2 * count, sizeof *numbers);
  if (!numbers) return planish_rt_fail(PLANISH_OUT_OF_MEMORY, "no memory for %ld positions", last);
  for (int64_t i = 0; i < count; ++i) numbers[i] = i;
  free(session->counting);
  session->counting = numbers;
  session->num_counting = count;
  return PLANISH_OK;
}

planish_status planish_rt_supply_own_sequence(planish_session* session) {
  const planish_entry* entry = session->entry;
  if (count_supplied(entry) == 0) return PLANISH_OK;
  for (int pool = PLANISH_PAGES; pool <= PLANISH_SLOTS; ++pool)
    PLANISH_TRY(planish_rt_check_room_for_own(session, pool, count_needed(session, pool)));
  for (int pool = 0; pool < kPlanishPools && actual_pool(session, pool) == pool; ++pool)
    PLANISH_TRY(
        planish_rt_grow_pool(session, pool, count_needed(session, pool), session->sizes[kPlanishPoolSizes + pool]));
  if (reuses_window_pages(session))
    PLANISH_TRY(planish_rt_assign_window_pages(session, count_blocks(session), count_columns(session)));
  const int64_t rows = count_rows(session);
  PLANISH_TRY(count_past(session, session->sequence_length + rows));
  int64_t* zeros = session->counting + session->num_counting;
  const planish_region inputs[] = {
      [kPlanishPositions] = {session->counting + session->sequence_length, rows * sizeof(int64_t)},
      [kPlanishSequences] = {zeros, rows * sizeof(int64_t)},
      [kPlanishBlockTable] = {session->counting, count_columns(session) * sizeof(int64_t)},
      [kPlanishSequenceSlots] = {zeros, sizeof(int64_t)},
      [kPlanishWindowTable] = {session->window > 0 ? session->window_table : session->counting,
                               count_columns(session) * sizeof(int64_t)},
  };
  for (int role = 0; role < kPlanishSequenceRoles; ++role) {
    const int64_t index = find_sequence_input(entry, role);
    if (index < 0) continue;
    const planish_region input = inputs[role];
    if (session->gpu) {
      planish_rt_gpu_set_host_input(session, index, input);
    } else {
      session->buffers[index] = input.memory;
    }
  }
  return PLANISH_OK;
}

void planish_rt_advance_own_sequence(planish_session* session) {
  if (count_supplied(session->entry) == 0) return;
  session->sequence_length += count_rows(session);
  session->planned = false;
}

planish_status planish_rt_state_length(const planish_session* session, int64_t* length) {
  PLANISH_REQUIRE(session);
  PLANISH_REQUIRE(length);
  *length = session->sequence_length;
  return PLANISH_OK;
}
