#include "runtime/core/error.h"
#include "runtime/core/objects.h"
#include "runtime/core/pool.h"
#include "runtime/os/cpu.h"
#include "runtime/os/libc.h"

static planish_status check_options(const planish_program* program, const planish_session_options* options) {
  if (options->threads < 0) {
    return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "threads is %d; expected a count, or 0 for all", options->threads);
  }
  if (options->flags &
      ~(uint32_t)(PLANISH_SESSION_SEPARATE_BUFFERS | PLANISH_SESSION_DEVICE_TENSORS | kPlanishSessionRepeatable)) {
    return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "this library does not know the flags 0x%x", options->flags);
  }
  if (program->device) {
    const planish_driver* driver = program->device->driver;
    if (options->device.type == 0 || options->device.type == driver->type) return PLANISH_OK;
    return planish_rt_fail(PLANISH_UNSUPPORTED_DEVICE,
                           "this library runs on %s; set device.type to %d, or leave it zero", driver->name,
                           driver->type);
  }
  if (options->flags & PLANISH_SESSION_DEVICE_TENSORS)
    return planish_rt_fail(PLANISH_UNSUPPORTED_DEVICE, "this library runs on the CPU, so its tensors are the host's");
  if ((options->device.type != 0 && options->device.type != PLANISH_CPU) || options->device.id || options->stream) {
    return planish_rt_fail(PLANISH_UNSUPPORTED_DEVICE, "this library runs on the CPU; leave device and stream zero");
  }
  return PLANISH_OK;
}

/* One element more than asked for, so that NULL always means failure. */
static void* zeroed_array(int64_t count, size_t size, bool* failed) {
  void* array = calloc(count + 1, size);
  if (!array) *failed = true;
  return array;
}

static planish_session* allocate_session(const planish_model* model, bool separate_buffers) {
  planish_session* session = calloc(1, sizeof *session);
  if (!session) return NULL;
  const planish_program* program = model->program;
  const planish_model_info* info = program->info;
  const int64_t num_owned = program->num_weights + program->num_temporaries;
  bool failed = false;
  session->model = model;
  session->program = program;
  session->memory = model->host;
  session->weights = model->parameters;
  session->input_is_set = zeroed_array(info->num_inputs, sizeof(bool), &failed);
  session->input_shapes = zeroed_array(axes_before(info->inputs, info->num_inputs), sizeof(int64_t), &failed);
  session->output_shapes = zeroed_array(2 * axes_before(info->outputs, info->num_outputs), sizeof(int64_t), &failed);
  session->sizes = zeroed_array(program->num_sizes, sizeof(int64_t), &failed);
  session->temporaries = zeroed_array(program->num_temporaries, sizeof(planish_span), &failed);
  session->buffers = (void**)zeroed_array(info->num_inputs + num_owned + program->num_imports + program->num_states,
                                          sizeof(void*), &failed);
  session->callers_memory = zeroed_array(program->num_temporaries, sizeof(planish_region), &failed);
  session->slots = zeroed_array(program->num_temporaries, sizeof(planish_region), &failed);
  session->states = zeroed_array(program->num_states, sizeof(planish_region), &failed);
  if (separate_buffers) session->separate_bytes = zeroed_array(num_owned, sizeof(size_t), &failed);
  if (!failed) return session;
  planish_rt_session_destroy(session);
  return NULL;
}

planish_status planish_rt_session_create(const planish_model* model, const planish_session_options* options,
                                         planish_session** session) {
  PLANISH_REQUIRE(session);
  *session = NULL;
  PLANISH_REQUIRE(model);
  planish_session_options chosen = {0};
  planish_status status = planish_rt_read_struct("planish_session_options", options, &chosen, sizeof chosen);
  if (status == PLANISH_OK) status = check_options(model->program, &chosen);
  if (status != PLANISH_OK) return status;

  *session = allocate_session(model, chosen.flags & PLANISH_SESSION_SEPARATE_BUFFERS);
  if (!*session) return planish_rt_fail(PLANISH_OUT_OF_MEMORY, "no memory for the session");
  const int64_t threads = chosen.threads ? chosen.threads : planish_rt_available_cpus();
  (*session)->sizes[0] = threads < kPlanishMaxThreads ? threads : kPlanishMaxThreads;
  (*session)->repeatable = chosen.flags & kPlanishSessionRepeatable;
  const planish_program* program = model->program;
  if (program->device) status = planish_rt_gpu_create(*session, &chosen);
  if (status != PLANISH_OK) {
    planish_rt_session_destroy(*session);
    *session = NULL;
    return status;
  }
  for (int64_t i = 0; i < program->num_weights; ++i) {
    (*session)->buffers[program->info->num_inputs + i] = (void*)((*session)->weights + program->weights[i].offset);
  }
  void** imports = (*session)->buffers + program->info->num_inputs + program->num_weights + program->num_temporaries;
  for (int64_t i = 0; i < program->num_imports; ++i) imports[i] = model->imports[i];
  return PLANISH_OK;
}

void planish_rt_session_destroy(planish_session* session) {
  if (!session) return;
  if (session->gpu) {
    planish_rt_gpu_destroy(session);
  } else {
    if (session->buffers && session->slots) planish_rt_release_buffers(session);
    planish_rt_release_states(session);
  }
  free(session->states);
  free(session->input_is_set);
  free(session->input_shapes);
  free(session->output_shapes);
  free(session->sizes);
  free(session->temporaries);
  free((void*)session->buffers);
  free(session->callers_memory);
  free(session->slots);
  free(session->separate_bytes);
  free(session);
}

int64_t planish_rt_begin_step(planish_session* session, int64_t step) {
  if (session->step_seconds) {
    if (session->gpu) PLANISH_TRY(planish_rt_gpu_wait(session));
    const int64_t now = now_nanoseconds();
    if (session->step >= 0) session->step_seconds[session->step] += (double)(now - session->step_started) * 1e-9;
    session->step = step;
    session->step_started = now;
  }
  if (!atomic_load_explicit(&session->cancelled, memory_order_relaxed)) return PLANISH_OK;
  atomic_store(&session->cancelled, false);
  return planish_rt_fail(PLANISH_CANCELLED, "the run was cancelled");
}

int64_t planish_rt_charge_step(planish_session* session, int64_t step, int64_t since) {
  if (!session->step_seconds) return 0;
  const int64_t now = now_nanoseconds();
  if (step >= 0) session->step_seconds[step] += (double)(now - since) * 1e-9 / (double)session->sizes[0];
  return now;
}

int64_t planish_rt_refuse(planish_session* session, int64_t requirement) {
  return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "the inputs do not fit the model: %s",
                         session->program->requirements[requirement]);
}

void planish_rt_parallel_for(planish_session* session, planish_task task, void* closure, int64_t count) {
  const int64_t threads = session ? session->sizes[0] : 1;
  if (threads > 1 && count > 1) {
    session->model->host.parallel_for(session->model->host.user, task, closure, count, threads);
  } else {
    for (int64_t index = 0; index < count; ++index) task(closure, index, 0);
  }
}

/* Entropy is drawn for each run, so that the children of a `fork` differ too. */
static planish_status seed_run(planish_session* session) {
  session->sizes[1] = session->repeatable ? 0 : session->runs++;
  session->sizes[2] = 0;
  if (session->repeatable || !session->program->needs_entropy) return PLANISH_OK;
  uint64_t bits = 0;
  if (getentropy(&bits, sizeof bits) != 0)
    return planish_rt_fail(PLANISH_VENDOR_ERROR, "the system gave no entropy for the model's random numbers");
  session->sizes[2] = (int64_t)(bits >> 1); /* No size is negative. */
  return PLANISH_OK;
}

planish_status planish_rt_run_program(planish_session* session) {
  PLANISH_TRY(seed_run(session));
  const uint64_t callers_mode = planish_rt_enter_strict_floats();
  int64_t status = session->program->run(session, session->buffers, session->sizes, session->output_shapes);
  planish_rt_restore_floats(callers_mode);
  /* One step past the end closes the last step's time. */
  if (status == PLANISH_OK) status = planish_rt_begin_step(session, session->program->info->num_steps);
  return (planish_status)status;
}

planish_status planish_rt_run(planish_session* session) {
  PLANISH_REQUIRE(session);
  session->has_outputs = false;
  PLANISH_TRY(planish_rt_plan(session));
  if (!session->gpu) PLANISH_TRY(planish_rt_place_buffers(session));
  const planish_status status = session->gpu ? planish_rt_gpu_run(session) : planish_rt_run_program(session);
  session->has_outputs = status == PLANISH_OK;
  if (session->program->past_slot) {
    /* A run that fails adds nothing. */
    if (status == PLANISH_OK) session->state_length = session->sizes[session->program->past_slot];
    session->planned = false;
  }
  return status;
}

planish_status planish_rt_run_profiled(planish_session* session, double* seconds) {
  PLANISH_REQUIRE(session);
  if (session->program->info->num_steps > 0) PLANISH_REQUIRE(seconds);
  for (int64_t i = 0; i < session->program->info->num_steps; ++i) seconds[i] = 0;
  session->step_seconds = seconds;
  session->step = -1;
  const planish_status status = planish_rt_run(session);
  session->step_seconds = NULL;
  return status;
}

void planish_rt_cancel(planish_session* session) {
  if (session) atomic_store(&session->cancelled, true);
}
