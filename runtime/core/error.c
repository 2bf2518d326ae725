/* Messages live behind a pthread key, since a _Thread_local would make artifacts depend on the dynamic linker. */
#include "runtime/core/error.h"

#include <stdatomic.h>

#include "runtime/os/libc.h"

enum { kMessageBytes = 2048 };

static atomic_uint key_plus_one; /* 0 until the first error. */

static char* existing_message(void) {
  const unsigned stored = atomic_load(&key_plus_one);
  return stored ? pthread_getspecific(stored - 1) : NULL;
}

static char* create_message(void) {
  if (!atomic_load(&key_plus_one)) {
    thread_key key = 0;
    unsigned none = 0;
    if (pthread_key_create(&key, free) != 0) return NULL;
    if (!atomic_compare_exchange_strong(&key_plus_one, &none, key + 1)) pthread_key_delete(key);
  }
  char* message = calloc(1, kMessageBytes);
  if (pthread_setspecific(atomic_load(&key_plus_one) - 1, message) == 0) return message;
  free(message);
  return NULL;
}

__attribute__((destructor)) static void delete_key(void) {
  free(existing_message());
  const unsigned stored = atomic_exchange(&key_plus_one, 0);
  if (stored) pthread_key_delete(stored - 1);
}

planish_status planish_rt_fail(planish_status status, const char* format, ...) {
  char* message = existing_message();
  if (!message) message = create_message();
  if (!message) return status;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, kMessageBytes, format, arguments);
  va_end(arguments);
  return status;
}

void planish_rt_explain(const char* format, ...) {
  char* message = existing_message();
  if (!message) return;
  const size_t used = strlen(message);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message + used, kMessageBytes - used, format, arguments);
  va_end(arguments);
}

const char* planish_rt_last_error(void) {
  const char* message = existing_message();
  return message ? message : "";
}

planish_status planish_rt_check_index(const char* kind, int64_t index, int64_t count) {
  if (index >= 0 && index < count) return PLANISH_OK;
  return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "there is no %s %ld; the model has %ld", kind, index, count);
}

planish_status planish_rt_read_struct(const char* type, const void* given, void* into, size_t size) {
  if (!given) return PLANISH_OK;
  const size_t given_size = *(const size_t*)given;
  if (given_size < sizeof(size_t) || given_size > 4096) {
    return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "%s.size is %zu; set it to sizeof(%s)", type, given_size, type);
  }
  for (size_t i = size; i < given_size; ++i) {
    if (((const char*)given)[i] == 0) continue;
    return planish_rt_fail(PLANISH_INVALID_ARGUMENT,
                           "%s sets a member that is newer than this library; compile the model again", type);
  }
  memcpy(into, given, given_size < size ? given_size : size);
  return PLANISH_OK;
}
