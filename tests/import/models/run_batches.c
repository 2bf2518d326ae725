/* Advances three sequences together through a language model's batched entry, and each alone through the plain entry of
 * a session of its own. The third sequence forks the first, and shares its first page. Prints the largest logit, the
 * largest difference, and then how three bad calls went. */
#include <planish/abi.h>
#include <stdio.h>
#include <stdlib.h>

const planish_api* model_api(void);

enum { kSequences = 3, kBlocks = 9, kMostRows = 512, kPrefix = 70 };

static int64_t table[kSequences][kBlocks] = {{7, 2, -1}, {5, 0, 8, 3, 6, -1, -1, -1, -1}, {7, 4, 1}};
static int64_t lengths[kSequences];
static planish_session* alone[kSequences];
static planish_session* together;
static float largest, largest_difference;

static void require(planish_status status) {
  if (status == PLANISH_OK) return;
  puts(model_api()->last_error());
  exit(1);
}

static void set(planish_session* session, int64_t index, int64_t* values, int64_t rows, int64_t columns) {
  const int64_t shape[] = {rows, columns};
  const planish_tensor tensor = {values, {PLANISH_CPU, 0}, columns ? 2 : 1, {PLANISH_INT, 64, 1}, shape, NULL, 0};
  require(model_api()->set_input(session, index, &tensor));
}

/* The rows of the call in progress. Each wants its logits. */
static int64_t tokens[kMostRows], positions[kMostRows], sequences[kMostRows], wanted[kMostRows];

static int64_t add_rows(int64_t rows, int64_t sequence, int64_t first, int64_t count) {
  for (int64_t position = first; position < first + count; ++position, ++rows) {
    const int64_t author = sequence == 2 && position < kPrefix ? 0 : sequence;
    tokens[rows] = (position * position + 31 * author + 3) % 317;
    positions[rows] = position;
    sequences[rows] = sequence;
    wanted[rows] = rows;
  }
  return rows;
}

static planish_status run_together(int64_t rows) {
  int64_t* inputs[] = {tokens, wanted, positions, sequences};
  for (int i = 0; i < 4; ++i) set(together, i, inputs[i], rows, 0);
  set(together, 4, &table[0][0], kSequences, kBlocks);
  return model_api()->run(together);
}

static planish_tensor run_alone(int64_t sequence, int64_t* own_tokens, int64_t count) {
  planish_tensor logits;
  set(alone[sequence], 0, own_tokens, count, 0);
  set(alone[sequence], 1, wanted, count, 0);
  require(model_api()->run(alone[sequence]));
  require(model_api()->get_output(alone[sequence], 0, &logits));
  lengths[sequence] += count;
  return logits;
}

static void note(float* most, float value) {
  if (value < 0) value = -value;
  if (!(value <= *most) && !__builtin_isnan(*most)) *most = value; /* A NaN stays. */
}

static void advance(const int64_t counts[kSequences]) {
  int64_t rows = 0;
  for (int i = 0; i < kSequences; ++i) rows = add_rows(rows, i, lengths[i], counts[i]);
  planish_tensor all;
  require(run_together(rows));
  require(model_api()->get_output(together, 0, &all));
  const float* batched = all.data;
  for (int64_t i = 0, row = 0; i < kSequences; row += counts[i++]) {
    const planish_tensor own = run_alone(i, tokens + row, counts[i]);
    for (int64_t j = 0; j < own.shape[0] * own.shape[1]; ++j) {
      note(&largest, *batched);
      note(&largest_difference, *batched++ - ((const float*)own.data)[j]);
    }
  }
}

static void report(planish_status status) { puts(status == PLANISH_OK ? "succeeded" : model_api()->last_error()); }

int main(void) {
  const planish_api* api = model_api();
  planish_model* model = NULL;
  int64_t batch = 0;
  require(api->model_create(NULL, &model));
  for (int i = 0; i < kSequences; ++i) require(api->session_create(model, NULL, &alone[i]));
  require(api->session_create(model, NULL, &together));
  require(api->find_entry(model, "batch", &batch));
  require(api->select_entry(together, batch));
  require(api->pool_reserve(together, PLANISH_PAGES, 9));

  advance((const int64_t[]){kPrefix, 305, 0});
  require(api->pool_copy(together, PLANISH_PAGES, table[2][1], table[0][1]));
  run_alone(2, tokens, kPrefix);
  advance((const int64_t[]){3, 1, 61});
  require(api->pool_reserve(together, PLANISH_PAGES, 40));
  advance((const int64_t[]){1, 1, 1});
  advance((const int64_t[]){0, 0, 1});
  printf("%g\n%g\n", largest, largest_difference);

  report(run_together(add_rows(0, 0, 128, 1)));
  report(run_together(add_rows(0, 2, 512, 1)));
  /* The short first sequence now claims the start of the long second one. */
  table[0][0] = table[1][0];
  report(run_together(add_rows(0, 0, lengths[0], 1)));

  for (int i = 0; i < kSequences; ++i) api->session_destroy(alone[i]);
  api->session_destroy(together);
  api->model_destroy(model);
  return 0;
}
