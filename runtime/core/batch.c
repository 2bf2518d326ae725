#include "runtime/core/batch.h"

#include "runtime/core/error.h"
#include "runtime/core/holders.h"
#include "runtime/core/memory.h"
#include "runtime/core/objects.h"
#include "runtime/core/window.h"
#include "runtime/gpu/ports.h"
#include "runtime/gpu/session.h"
#include "runtime/os/libc.h"

/* A page or a slot that one sequence of the run uses. */
typedef struct used_unit {
  int64_t pool;
  int64_t index;
  bool holds_past; /* The sequence needs positions in it that come before its rows. */
} used_unit;

typedef planish_status (*unit_visitor)(planish_session* session, used_unit unit);

static const int64_t* shape_of_sequence_input(const planish_session* session, int role) {
  return session->input_shapes + axes_before(session->entry->inputs, find_sequence_input(session->entry, role));
}

/* The block table or the window table. */
typedef struct page_table {
  int64_t pool;
  const int64_t* pages; /* NULL if the entry or the session has no such table. */
  int64_t window;       /* How many positions a row sees through it. */
} page_table;

static page_table table_for(const planish_session* session, const int64_t* const* inputs, int64_t pool) {
  if (pool == PLANISH_PAGES) return (page_table){pool, inputs[kPlanishBlockTable], INT64_MAX};
  return (page_table){pool, session->window > 0 ? inputs[kPlanishWindowTable] : NULL, session->window};
}

static planish_status visit_if_present(planish_session* session, unit_visitor visit, used_unit unit) {
  return unit.index >= 0 && unit.index < session->pool_sizes[unit.pool] ? visit(session, unit) : PLANISH_OK;
}

/* Skips what is out of range, since the graph refuses that before it writes. */
static planish_status for_each_unit(planish_session* session, const int64_t* const* inputs, unit_visitor visit) {
  const int64_t rows = shape_of_sequence_input(session, kPlanishPositions)[0];
  const int64_t* table_shape = shape_of_sequence_input(session, kPlanishBlockTable);
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t sequence = inputs[kPlanishSequences][row];
    const int64_t first = inputs[kPlanishPositions][row];
    while (row + 1 < rows && inputs[kPlanishSequences][row + 1] == sequence) ++row;
    const int64_t last_block = inputs[kPlanishPositions][row] / kPlanishPagePositions;
    if (sequence < 0 || sequence >= table_shape[0] || first < 0 || last_block >= table_shape[1]) continue;
    for (int which = 0; which < 2; ++which) {
      const page_table table = table_for(session, inputs, which == 0 ? PLANISH_PAGES : PLANISH_WINDOW_PAGES);
      for (int64_t block = planish_rt_first_block_seen(first, table.window); table.pages && block <= last_block;
           ++block) {
        const int64_t page = table.pages[sequence * table_shape[1] + block];
        const used_unit unit = {table.pool, page, block * kPlanishPagePositions < first};
        PLANISH_TRY(visit_if_present(session, visit, unit));
      }
    }
    if (!inputs[kPlanishSequenceSlots]) continue;
    const used_unit unit = {PLANISH_SLOTS, inputs[kPlanishSequenceSlots][sequence], first > 0};
    PLANISH_TRY(visit_if_present(session, visit, unit));
  }
  return PLANISH_OK;
}

static planish_status refuse_own(planish_session* session, used_unit unit) {
  return planish_rt_check_not_own(session, unit.pool, unit.index);
}

static planish_status claim_if_new(planish_session* session, used_unit unit) {
  return unit.holds_past ? PLANISH_OK : planish_rt_set_holder(session, unit.pool, unit.index, kPlanishCaller);
}

static planish_status claim_unless_emptied(planish_session* session, used_unit unit) {
  if (planish_rt_holder(session, unit.pool, unit.index) != kPlanishEmptied)
    return planish_rt_set_holder(session, unit.pool, unit.index, kPlanishCaller);
  return planish_rt_fail(PLANISH_INVALID_ARGUMENT,
                         "a sequence goes on from %s %ld, which truncate_state has emptied; start it again at "
                         "position 0, or restore it with write_state",
                         planish_rt_unit_name(unit.pool), unit.index);
}

static planish_status claim_units(planish_session* session, const int64_t* const* inputs) {
  PLANISH_TRY(for_each_unit(session, inputs, refuse_own));
  /* New pages come first, since one sequence may read a prefix that another writes in the same run. */
  PLANISH_TRY(for_each_unit(session, inputs, claim_if_new));
  return for_each_unit(session, inputs, claim_unless_emptied);
}

static bool is_below(int64_t index, int64_t end) { return index >= 0 && index < end; }

static int64_t table_entry_of(const int64_t* const* inputs, int64_t width, int64_t row) {
  return inputs[kPlanishSequences][row] * width + inputs[kPlanishPositions][row] / kPlanishPagePositions;
}

/* Returns true if the rows are in order, each has its pages, and no two blocks that they write share a page. Only then
 * may kernels use them ahead of the graph's own checks, which are the ones that explain a fault. Those
 * that test the same as this are then left out. */
static bool are_rows_sound(const planish_session* session, const int64_t* const* inputs, page_table used) {
  if (!used.pages) return true;
  const int64_t rows = shape_of_sequence_input(session, kPlanishPositions)[0];
  const int64_t* table_shape = shape_of_sequence_input(session, kPlanishBlockTable);
  const int64_t width = table_shape[1];
  const int64_t* positions = inputs[kPlanishPositions];
  const int64_t* sequences = inputs[kPlanishSequences];
  const int64_t* table = used.pages;
  for (int64_t row = 0; row < rows; ++row) {
    if (!is_below(sequences[row], table_shape[0]) || !is_below(positions[row], width * kPlanishPagePositions))
      return false;
    const bool continues = row > 0 && sequences[row - 1] >= sequences[row];
    if (continues && (sequences[row - 1] != sequences[row] || positions[row - 1] != positions[row] - 1)) return false;
    if (continues && positions[row] % kPlanishPagePositions != 0) continue;
    const int64_t written = table_entry_of(inputs, width, row);
    const int64_t first_seen = sequences[row] * width + planish_rt_first_block_seen(positions[row], used.window);
    for (int64_t entry = continues ? written : first_seen; entry <= written; ++entry) {
      if (!is_below(table[entry], session->pool_sizes[used.pool])) return false;
    }
    for (int64_t earlier = 0; earlier < row; ++earlier) {
      if (table[table_entry_of(inputs, width, earlier)] == table[written]) return false;
    }
  }
  for (int64_t i = 0; inputs[kPlanishSequenceSlots] && i < table_shape[0]; ++i) {
    if (!is_below(inputs[kPlanishSequenceSlots][i], session->pool_sizes[PLANISH_SLOTS])) return false;
  }
  return true;
}

/* The caller frees `*copy`. */
static planish_status download_sequence_input(planish_session* session, int role, int64_t** copy) {
  const int64_t* shape = shape_of_sequence_input(session, role);
  const int64_t count = role == kPlanishBlockTable || role == kPlanishWindowTable ? shape[0] * shape[1] : shape[0];
  *copy = calloc(count + 1, sizeof **copy);
  if (!*copy) return planish_rt_fail(PLANISH_OUT_OF_MEMORY, "no memory for a copy of the sequence inputs");
  const void* input = session->buffers[find_sequence_input(session->entry, role)];
  return planish_rt_copy_to_host(session, *copy, input, count * sizeof **copy);
}

planish_status planish_rt_claim_for_batch(planish_session* session) {
  const planish_entry* entry = session->entry;
  if (entry->info->num_inputs == entry->first_sequence_input) return PLANISH_OK;
  const int64_t* inputs[kPlanishSequenceRoles] = {0};
  int64_t* copies[kPlanishSequenceRoles] = {0};
  planish_status status = PLANISH_OK;
  for (int role = 0; role < kPlanishSequenceRoles && status == PLANISH_OK; ++role) {
    const int64_t index = find_sequence_input(entry, role);
    if (index < 0) continue;
    inputs[role] = session->gpu ? planish_rt_gpu_host_input(session, index) : session->buffers[index];
    if (inputs[role] || !session->gpu) continue;
    status = download_sequence_input(session, role, &copies[role]);
    inputs[role] = copies[role];
  }
  if (status == PLANISH_OK && session->gpu) {
    session->gpu->checks_at_once = !are_rows_sound(session, inputs, table_for(session, inputs, PLANISH_PAGES)) ||
                                   !are_rows_sound(session, inputs, table_for(session, inputs, PLANISH_WINDOW_PAGES));
  }
  if (status == PLANISH_OK) status = claim_units(session, inputs);
  for (int role = 0; role < kPlanishSequenceRoles; ++role) free(copies[role]);
  return status;
}
