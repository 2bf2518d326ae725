/* One session of a library with one output, for Python's ctypes. */
#include <planish/abi.h>
#include <stddef.h>

const planish_api* model_api(void);

static planish_model* model;
static planish_session* session;

/* NOLINTBEGIN(misc-use-internal-linkage): ctypes calls these. */
planish_status set(const char* name, void* data, int rank, const int64_t* shape) {
  const planish_api* api = model_api();
  planish_status status = model ? PLANISH_OK : api->model_create(NULL, &model);
  if (status == PLANISH_OK && !session) status = api->session_create(model, NULL, &session);
  int64_t index = 0;
  if (status == PLANISH_OK) status = api->find_input(model, name, &index);
  if (status != PLANISH_OK) return status;
  const planish_tensor tensor = {data, {PLANISH_CPU, 0}, rank, api->info->inputs[index]->dtype, shape, NULL, 0};
  return api->set_input(session, index, &tensor);
}

/* Returns the error, or NULL. */
const char* run(void* result, int bytes) {
  const planish_api* api = model_api();
  const int has_run = api->set_output(session, 0, result, bytes) == PLANISH_OK && api->run(session) == PLANISH_OK;
  return has_run ? NULL : api->last_error();
}
/* NOLINTEND(misc-use-internal-linkage) */
