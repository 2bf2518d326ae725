#include "runtime/gpu/timing.h"

#include "runtime/core/error.h"
#include "runtime/gpu/session.h"
#include "runtime/os/libc.h"

static planish_status queue_mark(planish_gpu* gpu, int64_t step) {
  planish_mark* mark = &gpu->timing.marks[gpu->timing.count++];
  mark->step = step;
  return gpu->queue.driver->record_event(&gpu->queue, &mark->event);
}

static planish_status read_marks(planish_session* session) {
  planish_gpu* gpu = session->gpu;
  const planish_mark* marks = gpu->timing.marks;
  PLANISH_TRY(planish_rt_gpu_wait(session));
  for (int64_t i = 0; i + 1 < gpu->timing.count; ++i) {
    double seconds = 0;
    PLANISH_TRY(gpu->queue.driver->seconds_between(marks[i].event, marks[i + 1].event, &seconds));
    session->step_seconds[marks[i].step] += seconds;
  }
  gpu->timing.count = 0;
  return PLANISH_OK;
}

planish_status planish_rt_mark_step(planish_session* session, int64_t step) {
  planish_gpu* gpu = session->gpu;
  planish_timing* timing = &gpu->timing;
  if (!timing->marks) timing->marks = calloc(kMostMarks, sizeof *timing->marks);
  if (!timing->marks) return planish_rt_fail(PLANISH_OUT_OF_MEMORY, "no memory for the profile");
  if (timing->count > 0 && (step < 0 || timing->count == kMostMarks - 1)) {
    PLANISH_TRY(queue_mark(gpu, -1));
    PLANISH_TRY(read_marks(session));
  }
  return step < 0 ? PLANISH_OK : queue_mark(gpu, step);
}
