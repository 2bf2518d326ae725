/* Runs a language model through the plain C interface. Each four arguments are a run: the positions to keep, a count,
 * the token to repeat so often, and the position whose logits are wanted. A line of output says how each run went. */
#include <planish/abi.h>
#include <stdio.h>
#include <stdlib.h>

const planish_api* model_api(void);

enum { kMostTokens = 512 };

static planish_status set_input(planish_session* session, int64_t index, void* values, int64_t count) {
  const planish_tensor tensor = {values, {PLANISH_CPU, 0}, 1, {PLANISH_INT, 64, 1}, &count, NULL, 0};
  return model_api()->set_input(session, index, &tensor);
}

int main(int argc, char** argv) {
  const planish_api* api = model_api();
  planish_model* model = NULL;
  planish_session* session = NULL;
  if (api->model_create(NULL, &model) || api->session_create(model, NULL, &session)) return 1;
  for (int first = 1; first + 3 < argc; first += 4) {
    const int64_t count = strtoll(argv[first + 1], NULL, 10);
    int64_t wanted = strtoll(argv[first + 3], NULL, 10);
    int64_t tokens[kMostTokens];
    if (count > kMostTokens || api->truncate_state(session, strtoll(argv[first], NULL, 10))) return 1;
    for (int64_t i = 0; i < count; ++i) tokens[i] = strtoll(argv[first + 2], NULL, 10);
    if (set_input(session, 0, tokens, count) || set_input(session, 1, &wanted, 1)) return 1;
    puts(api->run(session) == PLANISH_OK ? "succeeded" : api->last_error());
  }
  api->session_destroy(session);
  api->model_destroy(model);
  return 0;
}
