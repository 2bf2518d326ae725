/* Runs the two libraries that try_metal.py writes, and compares their results. That file has the build command. */
#include <stdio.h>
#include <stdlib.h>

#include "planish/abi.h"

const planish_api* on_cpu_api(void);
const planish_api* on_metal_api(void);

enum { kMostInputs = 2048, kResults = 64 * 5 };

static float numbers[kMostInputs];

static void check(const planish_api* api, planish_status status) {
  if (status == PLANISH_OK) return;
  fprintf(stderr, "%s: %s\n", api->info->name, api->last_error());
  exit(EXIT_FAILURE);
}

/* The calls are the same for a GPU: the session copies the inputs there, and the result back. */
static void run(const planish_api* api, float results[kResults]) {
  planish_model* model = NULL;
  planish_session* session = NULL;
  check(api, api->model_create(NULL, &model));
  check(api, api->session_create(model, NULL, &session));
  for (int i = 0; i < api->info->num_inputs; ++i) {
    const planish_tensor_info* info = api->info->inputs[i];
    const planish_tensor input = {numbers, {PLANISH_CPU, 0}, info->ndim, info->dtype, info->shape};
    check(api, api->set_input(session, i, &input));
  }
  check(api, api->set_output(session, 0, results, kResults * sizeof *results));
  check(api, api->run(session));
  api->session_destroy(session);
  api->model_destroy(model);
}

int main(void) {
  /* Small whole numbers, so that no order of summing rounds. */
  for (int i = 0; i < kMostInputs; ++i) numbers[i] = (float)(i * i % 7 - 2);
  float expected[kResults];
  float actual[kResults];
  run(on_cpu_api(), expected);
  run(on_metal_api(), actual);
  int wrong = 0;
  for (int i = 0; i < kResults; ++i) wrong += actual[i] - expected[i] < -0.5F || !(actual[i] - expected[i] < 0.5F);
  printf("%d of %d results differ between Metal and the CPU\n", wrong, kResults);
  return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
