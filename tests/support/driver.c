/* Runs a compiled library with every buffer against a guard page. It is freestanding, so that it builds for any
 * architecture, and a process of its own, so that it can run under qemu and a crash fails just one test.
 *
 * Standard input holds, as 64-bit numbers and counted bytes: the library's path, the thread count, whether the guards
 * go before the buffers, and each input's shape and data. Standard output gets each output's shape and data. */
#include "planish/abi.h"
#include "runtime/os/libc.h"

void* mmap(void* address, size_t size, int protection, int flags, int file, long offset);
int munmap(void* address, size_t size);
int mprotect(void* address, size_t size, int protection);
long write(int file, const void* from, size_t size);
_Noreturn void exit(int status);

enum { kPage = 65536, kReadWrite = 3, kPrivateAnonymous = 0x22, kResolveNow = 2, kMaxRank = 16 };

static int64_t guard_before;

static size_t whole_pages(size_t bytes) { return (bytes + kPage - 1) / kPage * kPage; }

static void* allocate(void* unused, size_t bytes) {
  (void)unused;
  char* start = (char*)mmap(NULL, whole_pages(bytes) + 2L * kPage, 0, kPrivateAnonymous, -1, 0) + kPage;
  mprotect(start, whole_pages(bytes), kReadWrite);
  memset(start, 0xff, whole_pages(bytes)); /* NaN, to show any read of what was never written. */
  return guard_before ? start : start + whole_pages(bytes) - bytes;
}

static void release(void* unused, void* memory, size_t bytes) {
  (void)unused;
  munmap((char*)memory - (guard_before ? 0 : whole_pages(bytes) - bytes) - kPage, whole_pages(bytes) + 2L * kPage);
}

static _Noreturn void fail(const char* message) {
  write(2, message, strlen(message));
  exit(1);
}

static void receive(void* into, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const long count = read(0, (char*)into + done, bytes - done);
    if (count <= 0) fail("the request is cut short");
    done += count;
  }
}

static int64_t receive_number(void) {
  int64_t number = 0;
  receive(&number, sizeof number);
  return number;
}

static void* receive_bytes(void) {
  const size_t bytes = receive_number();
  void* memory = allocate(NULL, bytes);
  receive(memory, bytes);
  return memory;
}

static void send(const void* from, size_t bytes) {
  if (bytes > 0 && write(1, from, bytes) != (long)bytes) fail("cannot write the outputs");
}

static void run(const planish_api* api, planish_session* session) {
  for (int64_t i = 0; i < api->info->num_inputs; ++i) {
    const planish_tensor_info* info = api->info->inputs[i];
    int64_t shape[kMaxRank];
    receive(shape, info->ndim * sizeof *shape);
    const planish_tensor input = {receive_bytes(), {PLANISH_CPU, 0}, info->ndim, info->dtype, shape};
    if (api->set_input(session, i, &input)) fail(api->last_error());
  }
  if (api->run(session)) fail(api->last_error());
  for (int64_t i = 0; i < api->info->num_outputs; ++i) {
    planish_tensor output;
    if (api->get_output(session, i, &output)) fail(api->last_error());
    size_t bytes = output.dtype.bits / 8;
    for (int axis = 0; axis < output.ndim; ++axis) bytes *= output.shape[axis];
    send(output.shape, output.ndim * sizeof *output.shape);
    send(output.data, bytes);
  }
}

#ifdef __x86_64__
__attribute__((force_align_arg_pointer))
#endif
_Noreturn void start(void) { /* NOLINT(misc-use-internal-linkage): the program's entry. */
  void* library = dlopen(receive_bytes(), kResolveNow);
  if (!library) fail(dlerror());
  const planish_api* api = ((const planish_api* (*)(void))dlsym(library, "model_api"))();
  const planish_session_options options = {sizeof options, (int32_t)receive_number(), PLANISH_SESSION_SEPARATE_BUFFERS};
  guard_before = receive_number();
  const planish_host host = {sizeof host, NULL, allocate, release};
  planish_model* model = NULL;
  planish_session* session = NULL;
  if (api->model_create(&(planish_model_options){sizeof(planish_model_options), &host}, &model) ||
      api->session_create(model, &options, &session)) {
    fail(api->last_error());
  }
  run(api, session);
  api->session_destroy(session);
  api->model_destroy(model);
  exit(0);
}
