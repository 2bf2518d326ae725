#include "runtime/core/session.h"

#include "runtime/core/arena.h"
#include "runtime/core/error.h"
#include "runtime/core/memory.h"
#include "runtime/core/objects.h"
#include "runtime/core/pool.h"
#include "runtime/core/state.h"
#include "runtime/gpu/ports.h"
#include "runtime/gpu/session.h"
#include "runtime/os/cpu.h"
#include "runtime/os/libc.h"

static planish_status check_options(const planish_program* program, const planish_session_options* options) {
  if (options->threads < 0) {
    return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "threads is %d; expected a count, or 0 for all", options->threads);
  }
  if (options->flags & ~(uint32_t)(PLANISH_SESSION_SEPARATE_BUFFERS | PLANISH_SESSION_DEVICE_TENSORS |
                                   PLANISH_SESSION_WINDOW_POOL | kPlanishSessionRepeatable)) {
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

static int64_t count_input_axes(const planish_entry* entry) { return axes_before(entry->inputs, entry->num_inputs); }
static int64_t count_output_axes(const planish_entry* entry) {
  return axes_before(entry->info->outputs, entry->info->num_outputs);
}
static int64_t count_sizes(const planish_entry* entry) { return entry->num_sizes; }
static int64_t count_temporaries(const planish_entry* entry) { return entry->num_temporaries; }

static void free_session(planish_session* session) {
  free(session->input_is_set);
  free(session->input_shapes);
  free(session->output_shapes);
  free(session->sizes);
  free(session->temporaries);
  free((void*)session->buffers);
  free(session->callers_memory);
  free(session->growing);
  free(session->separate_bytes);
  free(session->states);
  for (int pool = 0; pool < kPlanishPools; ++pool) free(session->holders[pool]);
  free(session->counting);
  free(session->window_table);
  free(session);
}

static planish_session* allocate_session(const planish_model* model, bool separate_buffers) {
  planish_session* session = calloc(1, sizeof *session);
  if (!session) return NULL;
  const planish_program* program = model->program;
  const int64_t temporaries = most_of(program, count_temporaries);
  bool failed = false;
  session->model = model;
  session->program = program;
  session->memory = model->host;
  session->weights = model->parameters;
  session->input_is_set = zeroed_array(most_of(program, count_inputs), sizeof(bool), &failed);
  session->input_shapes = zeroed_array(most_of(program, count_input_axes), sizeof(int64_t), &failed);
  session->output_shapes = zeroed_array(2 * most_of(program, count_output_axes), sizeof(int64_t), &failed);
  session->sizes = zeroed_array(most_of(program, count_sizes), sizeof(int64_t), &failed);
  session->temporaries = zeroed_array(temporaries, sizeof(planish_span), &failed);
  session->buffers = (void**)zeroed_array(most_of(program, count_buffers), sizeof(void*), &failed);
  session->callers_memory = zeroed_array(temporaries, sizeof(planish_region), &failed);
  session->growing = zeroed_array(temporaries, sizeof(planish_region), &failed);
  session->states = zeroed_array(program->info->num_states, sizeof(planish_region), &failed);
  if (separate_buffers)
    session->separate_bytes = zeroed_array(most_of(program, count_buffers), sizeof(size_t), &failed);
  if (!failed) return session;
  free_session(session);
  return NULL;
}

static void start_entry(planish_session* session, const planish_entry* entry) {
  session->entry = entry;
  session->planned = false;
  session->has_outputs = false;
  memset(session->input_is_set, 0, entry->num_inputs * sizeof(bool));
  memset(session->callers_memory, 0, entry->num_temporaries * sizeof(planish_region));
  memset((void*)session->buffers, 0, count_buffers(entry) * sizeof(void*));
  for (int64_t i = 0; i < entry->num_weights; ++i)
    weight_buffers(session)[i] = (void*)(session->weights + entry->weights[i].offset);
  for (int64_t i = 0; i < entry->num_imports; ++i)
    import_buffers(session)[i] = session->model->imports[entry->first_import + i];
  if (session->gpu) planish_rt_gpu_forget_ports(session);
}

planish_status planish_rt_session_create(const planish_model* model, const planish_session_options* options,
                                         planish_session** session) {
  PLANISH_REQUIRE(session);
  *session = NULL;
  PLANISH_REQUIRE(model);
  planish_session_options chosen = {0};
  PLANISH_TRY(planish_rt_read_struct("planish_session_options", options, &chosen, sizeof chosen));
  PLANISH_TRY(check_options(model->program, &chosen));

  planish_session* made = allocate_session(model, chosen.flags & PLANISH_SESSION_SEPARATE_BUFFERS);
  if (!made) return planish_rt_fail(PLANISH_OUT_OF_MEMORY, "no memory for the session");
  const int64_t threads = chosen.threads ? chosen.threads : planish_rt_available_cpus();
  made->sizes[kPlanishThreads] = threads < kPlanishMaxThreads ? threads : kPlanishMaxThreads;
  const planish_model_info* info = model->program->info;
  for (int64_t i = 0; i < info->num_states && chosen.flags & PLANISH_SESSION_WINDOW_POOL; ++i) {
    if (info->states[i]->window > made->window) made->window = info->states[i]->window;
  }
  made->repeatable = chosen.flags & kPlanishSessionRepeatable;
  const planish_status status = model->program->device ? planish_rt_gpu_create(made, &chosen) : PLANISH_OK;
  if (status != PLANISH_OK) {
    if (made->gpu) planish_rt_gpu_destroy(made);
    free_session(made);
    return status;
  }
  start_entry(made, model->program->entries[0]);
  *session = made;
  return PLANISH_OK;
}

void planish_rt_session_destroy(planish_session* session) {
  if (!session) return;
  if (session->gpu) {
    planish_rt_gpu_destroy(session);
  } else {
    planish_rt_release_buffers(session);
    planish_rt_release_states(session);
  }
  free_session(session);
}

planish_status planish_rt_select_entry(planish_session* session, int64_t index) {
  PLANISH_REQUIRE(session);
  PLANISH_TRY(planish_rt_check_index("entry", index, session->program->info->num_entries));
  const planish_entry* entry = session->program->entries[index];
  if (entry == session->entry) return PLANISH_OK;
  /* The arena serves every entry, but separate buffers are counted as the old one counts them. */
  planish_status status = PLANISH_OK;
  if (session->separate_bytes) {
    planish_rt_enter_device(session);
    planish_rt_release_buffers(session);
    status = planish_rt_leave_device(session, status);
  }
  start_entry(session, entry);
  return status;
}
