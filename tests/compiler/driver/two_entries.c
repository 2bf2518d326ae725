/* Uses the encoder and decoder of entries_test.cpp as a C program does. With W the matrix that doubles each element and
 * moves it one place on, `encode` keeps memory = the sum of its rows times W, and `decode` keeps and returns
 * h = h/2 + x W + memory for each sequence. `decode` refuses an h of 1000 or more. */
#include <string.h>

#include "planish/abi.h"

enum { kWidth = 16 };

/* Returns the line of the first expectation that fails, or 0. */
/* NOLINTNEXTLINE(misc-use-internal-linkage): entries_test.cpp calls it. */
int use_two_entries(const planish_api* api, const planish_model* model, planish_session* session);

#define EXPECT(condition) \
  if (!(condition)) return __LINE__

static planish_status set(const planish_api* api, planish_session* session, int64_t index, const void* data, int ndim,
                          int64_t rows, int64_t columns) {
  const int64_t shape[] = {rows, columns};
  const planish_dtype dtype =
      columns == kWidth ? (planish_dtype){PLANISH_FLOAT, 32, 1} : (planish_dtype){PLANISH_INT, 64, 1};
  return api->set_input(session, index, &(planish_tensor){(void*)data, {PLANISH_CPU, 0}, ndim, dtype, shape, NULL, 0});
}

/* Element 1 of a row of the output, which element 0 of the inputs reaches. */
static float result(const planish_api* api, const planish_session* session, int64_t row) {
  planish_tensor output;
  return api->get_output(session, 0, &output) == PLANISH_OK ? ((const float*)output.data)[row * kWidth + 1] : -1;
}

static int says(const planish_api* api, planish_status status, const char* part) {
  return status == PLANISH_INVALID_ARGUMENT && strstr(api->last_error(), part);
}

static int encode(const planish_api* api, planish_session* session, int64_t slot, float first, float second) {
  const float rows[2][kWidth] = {{first}, {second}};
  EXPECT(api->select_entry(session, 0) == PLANISH_OK);
  EXPECT(set(api, session, 0, rows, 2, 2, kWidth) == PLANISH_OK);
  EXPECT(set(api, session, 1, &slot, 1, 1, 0) == PLANISH_OK);
  EXPECT(api->run(session) == PLANISH_OK);
  return 0;
}

static int decode_own_sequence(const planish_api* api, planish_session* session, int64_t decode) {
  float x[kWidth] = {1};
  int64_t count = 0;
  EXPECT(api->select_entry(session, decode) == PLANISH_OK);
  EXPECT(says(api, api->run(session), "'x' has not been set"));
  EXPECT(set(api, session, 0, x, 2, 1, kWidth) == PLANISH_OK);
  EXPECT(api->run(session) == PLANISH_OK && result(api, session, 0) == 8);
  EXPECT(api->run(session) == PLANISH_OK && result(api, session, 0) == 12);

  /* Neither a failed run nor a cancelled one changes the recurrent state. */
  x[0] = 500;
  EXPECT(says(api, api->run(session), "h is too large"));
  x[0] = 1;
  api->cancel(session);
  EXPECT(api->run(session) == PLANISH_CANCELLED);
  EXPECT(api->run(session) == PLANISH_OK && result(api, session, 0) == 14);
  EXPECT(api->state_length(session, &count) == PLANISH_OK && count == 3);
  EXPECT(says(api, api->truncate_state(session, 2), "is recurrent"));
  EXPECT(api->truncate_state(session, 3) == PLANISH_OK);
  return 0;
}

static int decode_batch(const planish_api* api, planish_session* session, int64_t batch) {
  const float x[3][kWidth] = {{1}, {2}, {3}};
  const int64_t zeros[] = {0, 0, 0};
  const int64_t sequences[] = {0, 1, 2};
  int64_t slots[] = {2, 3, 1};
  EXPECT(api->select_entry(session, batch) == PLANISH_OK);
  EXPECT(strcmp(api->info->entries[batch]->inputs[4]->name, "slots") == 0);
  EXPECT(set(api, session, 0, x, 2, 3, kWidth) == PLANISH_OK && set(api, session, 1, zeros, 1, 3, 0) == PLANISH_OK);
  EXPECT(set(api, session, 2, sequences, 1, 3, 0) == PLANISH_OK && set(api, session, 3, zeros, 2, 3, 1) == PLANISH_OK);
  EXPECT(set(api, session, 4, slots, 1, 3, 0) == PLANISH_OK);
  EXPECT(says(api, api->run(session), "a slot that the session does not have"));

  /* Slots 2 and 3 fork the session's own sequence in slot 0, and slot 1 has the second encoding. */
  EXPECT(api->pool_reserve(session, PLANISH_SLOTS, 4) == PLANISH_OK);
  EXPECT(api->pool_copy(session, PLANISH_SLOTS, 2, 0) == PLANISH_OK);
  EXPECT(api->pool_copy(session, PLANISH_SLOTS, 3, 0) == PLANISH_OK);
  EXPECT(api->run(session) == PLANISH_OK);
  EXPECT(result(api, session, 0) == 15 && result(api, session, 1) == 17 && result(api, session, 2) == 66);
  slots[1] = 2;
  EXPECT(says(api, api->run(session), "two rows are written to the same place"));
  slots[1] = 0;
  EXPECT(says(api, api->run(session), "slot 0 holds the session's own sequence"));
  EXPECT(says(api, api->pool_clear(session, PLANISH_SLOTS, 0), "slot 0 holds the session's own sequence"));
  slots[1] = 3;

  float h[3][kWidth];
  EXPECT(strcmp(api->info->states[1]->name, "h") == 0 && api->info->states[1]->bytes == sizeof h[0]);
  EXPECT(api->read_state(session, 1, 1, h, sizeof h) == PLANISH_OK && h[0][1] == 66 && h[1][1] == 15 && h[2][1] == 17);
  EXPECT(api->write_state(session, 1, 2, h[0], sizeof h[0]) == PLANISH_OK);
  EXPECT(api->pool_clear(session, PLANISH_SLOTS, 3) == PLANISH_OK);
  EXPECT(api->run(session) == PLANISH_OK && result(api, session, 0) == 41 && result(api, session, 1) == 4);

  EXPECT(says(api, api->read_state(session, 1, 2, h, sizeof h), "there is no slot 4; the session has 4"));
  EXPECT(says(api, api->read_state(session, 1, 0, h, 5), "expected a multiple"));
  EXPECT(says(api, api->write_state(session, 2, 0, h, sizeof h), "there is no state 2"));
  EXPECT(says(api, api->pool_copy(session, PLANISH_SLOTS, 0, -1), "there is no slot -1"));
  EXPECT(says(api, api->pool_clear(session, 3, 0), "there is no pool 3"));
  EXPECT(api->pool_reserve(session, PLANISH_SLOTS, INT64_C(1) << 45) == PLANISH_OUT_OF_MEMORY);
  return 0;
}

int use_two_entries(const planish_api* api, const planish_model* model, planish_session* session) {
  int64_t decode = 0;
  int64_t batch = 0;
  int64_t count = 0;
  EXPECT(api->info->num_entries == 3 && api->info->num_states == 2);
  EXPECT(says(api, api->find_entry(model, "x", &decode), "expected 'encode', 'decode', 'decode_batch'"));
  EXPECT(api->find_entry(model, "decode", &decode) == PLANISH_OK);
  EXPECT(api->find_entry(model, "decode_batch", &batch) == PLANISH_OK);
  EXPECT(says(api, api->select_entry(session, 3), "there is no entry 3"));

  EXPECT(encode(api, session, 0, 1, 2) != 0 && strstr(api->last_error(), "outside the session's slots"));
  EXPECT(api->pool_reserve(session, PLANISH_SLOTS, 2) == PLANISH_OK);
  int line = encode(api, session, 0, 1, 2);
  if (!line) line = encode(api, session, 1, 10, 20);
  if (!line) line = decode_own_sequence(api, session, decode);
  if (!line) line = decode_batch(api, session, batch);
  if (line) return line;

  /* The batch has left the session's own sequence as it was. */
  const float x[kWidth] = {1};
  EXPECT(api->select_entry(session, decode) == PLANISH_OK && set(api, session, 0, x, 2, 1, kWidth) == PLANISH_OK);
  EXPECT(api->run(session) == PLANISH_OK && result(api, session, 0) == 15);

  /* The own sequence does not start in a slot that the caller has filled. */
  EXPECT(api->truncate_state(session, 0) == PLANISH_OK && api->pool_reserve(session, PLANISH_SLOTS, 1) == PLANISH_OK);
  EXPECT(api->write_state(session, 1, 0, x, sizeof x) == PLANISH_OK);
  EXPECT(says(api, api->run(session), "own sequence needs slot 0"));

  /* After a reset, the same memory holds zeros again. */
  EXPECT(api->truncate_state(session, 0) == PLANISH_OK);
  EXPECT(api->pool_size(session, PLANISH_SLOTS, &count) == PLANISH_OK && count == 0);
  EXPECT(api->select_entry(session, decode) == PLANISH_OK && set(api, session, 0, x, 2, 1, kWidth) == PLANISH_OK);
  EXPECT(api->run(session) == PLANISH_OK && result(api, session, 0) == 2);
  return 0;
}
