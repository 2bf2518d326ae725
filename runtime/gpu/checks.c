#include "runtime/gpu/checks.h"

#include "runtime/core/steps.h"
#include "runtime/gpu/session.h"

static size_t bytes_of_verdicts(const planish_entry* entry) {
  return entry->num_verdicts * kPlanishVerdictPitch * sizeof(int64_t);
}

planish_status planish_rt_place_verdicts(planish_session* session) {
  planish_gpu* gpu = session->gpu;
  const planish_entry* entry = session->entry;
  if (!planish_rt_make_room(&session->memory, &gpu->verdicts, bytes_of_verdicts(entry))) return gpu->failure;
  for (int64_t i = 0; i < entry->num_verdicts; ++i) {
    const int64_t temporary = entry->verdict_temporaries[i];
    size_t* own_bytes = session->separate_bytes ? &session->separate_bytes[entry->num_weights + temporary] : NULL;
    if (own_bytes && *own_bytes) {
      session->memory.release(session->memory.user, temporary_buffers(session)[temporary], *own_bytes);
      *own_bytes = 0;
    }
    temporary_buffers(session)[temporary] = (int64_t*)gpu->verdicts.memory + i * kPlanishVerdictPitch;
  }
  return PLANISH_OK;
}

planish_transfer planish_rt_verdicts_transfer(const planish_session* session) {
  const planish_gpu* gpu = session->gpu;
  return (planish_transfer){gpu->fetched_verdicts, gpu->verdicts.memory, bytes_of_verdicts(session->entry), NULL};
}

planish_status planish_rt_judge_verdicts(planish_session* session) {
  const planish_entry* entry = session->entry;
  if (entry->num_verdicts == 0) return PLANISH_OK;
  const int64_t broken = entry->judge(session->sizes, session->gpu->fetched_verdicts);
  return broken ? planish_rt_refuse(session, broken - 1) : PLANISH_OK;
}

int64_t planish_rt_checks_at_once(const planish_session* session) { return session->gpu->checks_at_once; }
