#include "runtime/core/steps.h"

#include "runtime/core/error.h"
#include "runtime/core/objects.h"
#include "runtime/gpu/session.h"
#include "runtime/gpu/timing.h"
#include "runtime/os/libc.h"

int64_t planish_rt_begin_step(planish_session* session, int64_t step) {
  if (session->step_seconds && session->gpu && session->gpu->queue.driver->record_event) {
    PLANISH_TRY(planish_rt_mark_step(session, step));
  } else if (session->step_seconds) {
    if (session->gpu) PLANISH_TRY(planish_rt_gpu_wait(session));
    const int64_t now = now_nanoseconds();
    if (session->step >= 0) session->step_seconds[session->step] += (double)(now - session->step_started) * 1e-9;
    session->step = step;
    session->step_started = now;
  }
  if (session->committing || !atomic_load_explicit(&session->cancelled, memory_order_relaxed)) return PLANISH_OK;
  atomic_store(&session->cancelled, false);
  return planish_rt_fail(PLANISH_CANCELLED, "the run was cancelled");
}

int64_t planish_rt_charge_step(planish_session* session, int64_t step, int64_t since) {
  if (!session->step_seconds) return 0;
  const int64_t now = now_nanoseconds();
  if (step >= 0) session->step_seconds[step] += (double)(now - since) * 1e-9 / (double)session->sizes[kPlanishThreads];
  return now;
}

int64_t planish_rt_refuse(planish_session* session, int64_t requirement) {
  return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "the inputs do not fit the model: %s",
                         session->entry->requirements[requirement]);
}

void planish_rt_parallel_for(planish_session* session, planish_task task, void* closure, int64_t count) {
  const int64_t threads = session ? session->sizes[kPlanishThreads] : 1;
  if (threads > 1 && count > 1) {
    session->model->host.parallel_for(session->model->host.user, task, closure, count, threads);
  } else {
    for (int64_t index = 0; index < count; ++index) task(closure, index, 0);
  }
}
