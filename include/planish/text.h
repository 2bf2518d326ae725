/* The C interface of libplanish_text, which generates text with a compiled language model. See docs/language.md.
 * Text is UTF-8. One thread at a time may use a model, except for `planish_text_cancel`. */
#ifndef PLANISH_TEXT_H
#define PLANISH_TEXT_H

#include "planish/abi.h"
#include "planish/tensors.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* NOLINTBEGIN(modernize-*,performance-enum-size) */

typedef struct planish_text_model planish_text_model;

/* An option with this value is left to the model's own settings, or where those say nothing, to Planish's defaults. */
#define PLANISH_TEXT_MODEL_DEFAULT INT32_MIN

/* Start from PLANISH_TEXT_DEFAULTS. Members are only ever added at the end. */
typedef struct planish_text_options {
  size_t size;
  int64_t max_tokens; /* -1: until the model ends its reply, or the context is full. */
  double temperature; /* 0 always takes the likeliest token. */
  int64_t top_k;      /* 0 keeps all. */
  double top_p;
  double min_p;
  double repeat_penalty;
  int64_t repeat_window;
  int64_t seed;                  /* Negative: another each time. */
  const char* const* stop;       /* The reply ends before the first of these. The list ends with NULL, or is NULL. */
  int64_t ignore_model_settings; /* Other than 0: follows none of them, but for the tokens that end a reply. */
} planish_text_options;

#define PLANISH_TEXT_DEFAULTS    \
  {sizeof(planish_text_options), \
   PLANISH_TEXT_MODEL_DEFAULT,   \
   PLANISH_TEXT_MODEL_DEFAULT,   \
   PLANISH_TEXT_MODEL_DEFAULT,   \
   PLANISH_TEXT_MODEL_DEFAULT,   \
   PLANISH_TEXT_MODEL_DEFAULT,   \
   PLANISH_TEXT_MODEL_DEFAULT,   \
   PLANISH_TEXT_MODEL_DEFAULT,   \
   -1,                           \
   NULL,                         \
   0}

typedef struct planish_text_message {
  const char* role;
  const char* content;
} planish_text_message;

/* Gets each piece of a reply, as whole characters with no terminator. Returning other than 0 cancels. */
typedef int (*planish_text_callback)(void* user, const char* piece, size_t length);

/* The message of this thread's last failed call. */
const char* planish_text_last_error(void);

/* `parameters` is the path of a parameter file, or NULL. `threads` is 0 for all. */
planish_status planish_text_open(const char* library, const char* parameters, int32_t threads,
                                 planish_text_model** model);
/* The same, and reports to `progress`, which may be NULL. A library's weights count as one tensor. */
planish_status planish_text_open_with_progress(const char* library, const char* parameters, int32_t threads,
                                               planish_progress_callback progress, void* user,
                                               planish_text_model** model);
/* As `planish_text_open`, for a model that is linked in: give it NAME_api(). */
planish_status planish_text_attach(const planish_api* api, const char* parameters, int32_t threads,
                                   planish_text_model** model);
void planish_text_close(planish_text_model* model);

/* Writes at most `capacity` tokens, and sets `count` to how many there are. Adds no token of its own. */
planish_status planish_text_tokenize(const planish_text_model* model, const char* text, int32_t* tokens,
                                     size_t capacity, size_t* count);

/* `options` may be NULL. A reply that was cancelled gives PLANISH_CANCELLED. */
planish_status planish_text_generate(planish_text_model* model, const char* prompt, const planish_text_options* options,
                                     planish_text_callback callback, void* user);
planish_status planish_text_chat(planish_text_model* model, const planish_text_message* messages, size_t count,
                                 const planish_text_options* options, planish_text_callback callback, void* user);
/* The same for a JSON array of objects. The template gets all of their keys, such as "name" or "tool_calls". */
planish_status planish_text_chat_json(planish_text_model* model, const char* messages,
                                      const planish_text_options* options, planish_text_callback callback, void* user);
/* Why the last reply ended: "end", "stop", "length", "context" or "cancelled". */
const char* planish_text_finish_reason(const planish_text_model* model);
/* What the model thought before the last answer of a chat, if its format marks that with control tokens, or "". The
 * callback gets none of it. Valid until the next reply. */
const char* planish_text_reasoning(const planish_text_model* model);
/* Ends the reply in progress. Safe in any thread or signal handler. */
void planish_text_cancel(const planish_text_model* model);

/* NOLINTEND(modernize-*,performance-enum-size) */

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif /* PLANISH_TEXT_H */
