#include "runtime/core/plan.h"

#include "runtime/core/error.h"
#include "runtime/core/objects.h"
#include "runtime/core/sequence.h"

static planish_status bind_sizes(planish_session* session) {
  const planish_entry* entry = session->entry;
  for (int64_t place = kPlanishThreads + 1; place < entry->num_sizes; ++place) session->sizes[place] = -1;
  session->sizes[kPlanishPast] = 0;
  for (int pool = 0; pool < kPlanishPools; ++pool) session->sizes[kPlanishPoolSizes + pool] = session->pool_sizes[pool];
  int64_t position = 0;
  for (int64_t i = 0; i < entry->info->num_inputs; ++i) {
    const planish_tensor_info* input = entry->info->inputs[i];
    if (!session->input_is_set[i]) {
      return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "input '%s' has not been set", input->name);
    }
    for (int axis = 0; axis < input->ndim; ++axis, ++position) {
      const int64_t place = entry->input_size_places[position];
      const int64_t extent = session->input_shapes[position];
      if (place == 0) continue;
      if (session->sizes[place] >= 0 && session->sizes[place] != extent) {
        return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "input '%s': axis %d is %ld, but '%s' is %ld elsewhere",
                               input->name, axis, extent, input->dim_names[axis], session->sizes[place]);
      }
      session->sizes[place] = extent;
    }
  }
  planish_rt_size_own_sequence(session);
  int64_t* pool_sizes = session->sizes + kPlanishPoolSizes;
  pool_sizes[PLANISH_WINDOW_PAGES] = pool_sizes[actual_pool(session, PLANISH_WINDOW_PAGES)];
  return PLANISH_OK;
}

static void place_temporaries(const planish_entry* entry, int64_t threads, planish_span* spans) {
  const planish_placement* const last = entry->placements + entry->num_placements;
  const int64_t* under = entry->under;
  for (const planish_placement* placed = entry->placements; placed < last; ++placed) {
    int64_t start = threads > 1 ? threads * entry->thread_pitch : 0;
    for (int64_t i = 0; i < placed->num_under; ++i, ++under) {
      const int64_t end = spans[*under].offset + spans[*under].bytes;
      if (end > start) start = end;
    }
    spans[placed->temporary] = (planish_span){(start + 63) / 64 * 64, spans[placed->sized_like].bytes};
  }
  for (const planish_placement* placed = entry->placements; threads > 1 && placed < last; ++placed) {
    if (placed->thread_offset < 0) continue;
    spans[placed->temporary].offset = placed->thread_offset;
    spans[placed->temporary].bytes += (threads - 1) * entry->thread_pitch;
  }
}

planish_status planish_rt_plan(planish_session* session) {
  if (session->planned) return PLANISH_OK;
  const planish_entry* entry = session->entry;
  PLANISH_TRY(bind_sizes(session));
  /* The last outputs keep their shapes until the next run starts. */
  int64_t* next_shapes = session->output_shapes + axes_before(entry->info->outputs, entry->info->num_outputs);
  const int64_t broken = entry->plan(session->sizes, next_shapes, session->temporaries);
  if (broken) {
    return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "the inputs' sizes do not fit the model: %s",
                           entry->requirements[broken - 1]);
  }
  place_temporaries(entry, session->sizes[kPlanishThreads], session->temporaries);
  session->planned = true;
  return PLANISH_OK;
}
