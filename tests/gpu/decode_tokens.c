/* Decodes tokens through the entry of a language model that the argument names, with bad runs between good ones. Each
 * run prints a few logits or its error, and leaves a mark in the stand-in's log. With the argument "stream", it only
 * makes a session on a stream of its own. */
#include <planish/abi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const planish_api* model_api(void);

enum { kBorder = 64, kAhead = 4, kTokens = 8 };

static planish_session* session;
static int is_batched;

static void require(planish_status status) {
  if (status == PLANISH_OK) return;
  puts(model_api()->last_error());
  exit(1);
}

static void mark(void) {
  FILE* log = fopen("log", "a");
  fputs("mark\n", log);
  fclose(log);
}

static void set(int64_t index, int64_t* values, int64_t rows, int64_t columns) {
  const int64_t shape[] = {rows, columns};
  const planish_tensor tensor = {values, {PLANISH_CPU, 0}, columns ? 2 : 1, {PLANISH_INT, 64, 1}, shape, NULL, 0};
  require(model_api()->set_input(session, index, &tensor));
}

/* Gives each of two sequences a token, or the session's own sequence the first. */
static void run(int64_t token, int64_t position, int64_t second_sequence, int64_t second_page) {
  int64_t tokens[] = {token, 5}, wanted[] = {0, 1}, positions[] = {position, position};
  int64_t sequences[] = {0, second_sequence}, table[] = {3, 0, 1, second_page};
  const int64_t rows = is_batched ? 2 : 1;
  int64_t* inputs[] = {tokens, wanted, positions, sequences};
  for (int i = 0; i < 2 * rows; ++i) set(i, inputs[i], rows, 0);
  if (is_batched) set(4, table, 2, 2);
  mark();
  planish_tensor logits;
  if (model_api()->run(session) != PLANISH_OK) {
    printf("failed: %s\n", model_api()->last_error());
    return;
  }
  require(model_api()->get_output(session, 0, &logits));
  for (int64_t i = 0; i < rows * logits.shape[1]; i += 16) printf("%g ", ((const float*)logits.data)[i]);
  puts("");
}

static void decode(const planish_model* model, const char* name) {
  const planish_api* api = model_api();
  int64_t entry = 0, position = kBorder - kAhead, prompt[kBorder] = {0};
  require(api->session_create(model, NULL, &session));
  require(api->find_entry(model, name, &entry));
  require(api->select_entry(session, entry));
  is_batched = entry > 0;
  if (is_batched) {
    require(api->pool_reserve(session, PLANISH_PAGES, 4));
  } else {
    set(0, prompt, position, 0);
    set(1, prompt, 1, 0);
    require(api->run(session));
  }
  for (int i = 0; i < kTokens; ++i) run(7 + 11 * i, position++, 1, 2);
  run(INT64_C(1) << 40, position, 1, 2);
  api->cancel(session);
  run(9, position, 1, 2);
  if (is_batched) {
    run(9, position, 1, INT64_C(1) << 30); /* There is no such page. */
    run(9, position, 1, 0);                /* Both rows name one place. */
    run(9, position, -1, 2);
  }
  run(10, position++, 1, 2);
  run(11, position, 1, 2);
  mark();
}

int main(int argc, char** argv) {
  const planish_api* api = model_api();
  planish_model* model = NULL;
  if (argc != 2) return 2;
  require(api->model_create(NULL, &model));
  if (strcmp(argv[1], "stream") == 0) {
    /* An idle stream of the stand-in is all zeros. */
    static int64_t stream[16];
    const planish_session_options options = {.size = sizeof options, .stream = stream};
    puts(api->session_create(model, &options, &session) == PLANISH_OK ? "accepted" : api->last_error());
  } else {
    decode(model, argv[1]);
  }
  api->session_destroy(session);
  api->model_destroy(model);
  return 0;
}
