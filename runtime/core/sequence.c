#include "runtime/core/sequence.h"

#include "runtime/core/error.h"
#include "runtime/core/holders.h"
#include "runtime/core/objects.h"
#include "runtime/core/state.h"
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
  return (session->sequence_length + count_rows(session) + kPlanishPagePositions - 1) / kPlanishPagePositions;
}

/* The width of the block table. A GPU's launches depend on it, so there it grows in steps of 8, 12, 16, 24 and so on,
 * and one recorded graph serves hundreds of tokens. */
static int64_t count_columns(const planish_session* session) {
  const int64_t blocks = count_blocks(session);
  if (!session->entry->ignores_spare_pages || session->separate_bytes) return blocks;
  int64_t step = 4;
  while (4 * step < blocks) step *= 2;
  return blocks <= 2 * step ? 2 * step : (blocks + step - 1) / step * step;
}

/* How many pages or slots the sequence has after this run. */
static int64_t count_needed(const planish_session* session, int pool) {
  return pool == PLANISH_PAGES ? count_blocks(session) : count_supplied(session->entry) > kPlanishSequenceSlots;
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
    const int64_t needed = pool == PLANISH_PAGES ? sizes[table[1]] : count_needed(session, pool);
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
  for (int pool = 0; pool < kPlanishPools; ++pool)
    PLANISH_TRY(planish_rt_check_room_for_own(session, pool, count_needed(session, pool)));
  for (int pool = 0; pool < kPlanishPools; ++pool)
    PLANISH_TRY(
        planish_rt_grow_pool(session, pool, count_needed(session, pool), session->sizes[kPlanishPoolSizes + pool]));
  const int64_t rows = count_rows(session);
  PLANISH_TRY(count_past(session, session->sequence_length + rows));
  int64_t* zeros = session->counting + session->num_counting;
  const planish_region inputs[] = {
      [kPlanishPositions] = {session->counting + session->sequence_length, rows * sizeof(int64_t)},
      [kPlanishSequences] = {zeros, rows * sizeof(int64_t)},
      [kPlanishBlockTable] = {session->counting, count_columns(session) * sizeof(int64_t)},
      [kPlanishSequenceSlots] = {zeros, sizeof(int64_t)},
  };
  for (int64_t index = entry->info->num_inputs; index < entry->num_inputs; ++index) {
    const planish_region input = inputs[index - entry->info->num_inputs];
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

planish_status planish_rt_truncate_state(planish_session* session, int64_t length) {
  PLANISH_REQUIRE(session);
  if (length < 0 || length > session->sequence_length) {
    return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "cannot keep %ld positions of state: the session holds %ld",
                           length, session->sequence_length);
  }
  const planish_model_info* info = session->program->info;
  for (int64_t i = 0; i < info->num_states && length > 0 && length < session->sequence_length; ++i) {
    if (info->states[i]->pool != PLANISH_SLOTS) continue;
    return planish_rt_fail(PLANISH_INVALID_ARGUMENT,
                           "cannot keep %ld of %ld positions: the state '%s' is recurrent; keep all or none", length,
                           session->sequence_length, info->states[i]->name);
  }
  if (length != session->sequence_length) session->planned = false;
  session->sequence_length = length;
  if (length == 0) planish_rt_note_emptied(session);
  /* The memory stays, and growing a pool clears it. */
  for (int pool = 0; pool < kPlanishPools && length == 0; ++pool) {
    if (session->pool_sizes[pool] > 0) session->planned = false;
    session->pool_sizes[pool] = 0;
  }
  return PLANISH_OK;
}
