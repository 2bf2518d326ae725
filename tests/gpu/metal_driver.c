/* Calls Metal's driver as a session does, for the orders of calls that no small model is sure to make. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/gpu/driver.h"

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d failed\n", __LINE__), exit(1)))
#define SUCCEEDS(call) CHECK((call) == PLANISH_OK)

static const planish_driver* const kMetal = &planish_rt_metal_driver;

static const char kSource[] =
    "#include <metal_stdlib>\n"
    "#pragma METAL fp contract(off)\n"
    "struct kernel_add_arguments { device int* sum; device const int* term; };\n"
    "kernel void kernel_add(constant kernel_add_arguments& arguments, uint3 block, uint3 place) {\n"
    "  *arguments.sum += *arguments.term;\n"
    "}\n";

static planish_place number_on(planish_queue* queue, int number) {
  planish_place place = {0};
  SUCCEEDS(kMetal->allocate(queue, sizeof number, &place.buffer));
  SUCCEEDS(kMetal->write(queue, place, &number, sizeof number));
  return place;
}

static int number_at(planish_queue* queue, planish_place place) {
  int number = 0;
  SUCCEEDS(kMetal->read(queue, &number, place, sizeof number));
  return number;
}

static void release_a_buffer_in_use(planish_queue* queue) {
  const planish_image image = {0, kSource};
  const planish_kernel_info info = {.name = "kernel_add", .num_buffers = 2};
  const planish_device_code code = {kMetal, 1, &image, 1, &info};
  const int64_t ones[3] = {1, 1, 1};
  planish_kernel kernel = {&info};
  void* module = NULL;
  SUCCEEDS(kMetal->load(queue, &code, &module));
  SUCCEEDS(kMetal->find(queue, module, &kernel));
  const planish_place buffers[2] = {number_on(queue, 1), number_on(queue, 2)};
  SUCCEEDS(kMetal->launch(queue, &kernel, &(planish_launch){ones, ones, buffers}));
  kMetal->release(queue, buffers[1].buffer);
  CHECK(number_at(queue, buffers[0]) == 3);
  kMetal->release(queue, buffers[0].buffer);
  kMetal->forget(kernel.handle);
  kMetal->unload(module);
}

static void read_after_the_callers_work(planish_queue* caller) {
  const planish_place from = number_on(caller, 7);
  const planish_place to = number_on(caller, 0);
  SUCCEEDS(kMetal->copy(caller, to, from, sizeof(int)));
  /* The stand-in's selectors are plain strings. */
  void (*send)(void*, const char*) = (void (*)(void*, const char*))dlsym(dlopen(NULL, RTLD_NOW), "objc_msgSend");
  send(caller->recording, "commit");
  caller->recording = NULL;

  planish_queue session;
  SUCCEEDS(planish_rt_open_queue(kMetal, 0, caller->stream, NULL, &session));
  kMetal->enter(&session);
  CHECK(number_at(&session, to) == 7);
  kMetal->release(&session, from.buffer);
  kMetal->release(&session, to.buffer);
  kMetal->leave(&session);
  planish_rt_close_queue(&session);
}

int main(int count, char** arguments) {
  CHECK(count == 2);
  planish_queue queue;
  SUCCEEDS(planish_rt_open_queue(kMetal, 0, NULL, NULL, &queue));
  kMetal->enter(&queue);
  (strcmp(arguments[1], "release") == 0 ? release_a_buffer_in_use : read_after_the_callers_work)(&queue);
  kMetal->leave(&queue);
  planish_rt_close_queue(&queue);
  return 0;
}
