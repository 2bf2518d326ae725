#include "runtime/gpu/loading.h"

static atomic_bool filling_a_table;

planish_status planish_rt_find_functions(void* library, const char* names, void* table, planish_status failure) {
  void** const functions = (void**)table;
  planish_status status = PLANISH_OK;
  lock_flag(&filling_a_table);
  size_t i = 0;
  for (const char* name = names; *name && status == PLANISH_OK; name += strlen(name) + 1, ++i) {
    if (!functions[i]) functions[i] = dlsym(library, name);
    if (!functions[i]) status = planish_rt_fail(failure, "the installed library lacks %s; upgrade it", name);
  }
  unlock_flag(&filling_a_table);
  return status;
}

planish_status planish_rt_load_driver(const char* path, const char* advice, const char* names, void* table) {
  void* library = dlopen(path, kBindNow);
  if (!library) return planish_rt_fail(PLANISH_UNSUPPORTED_DEVICE, "%s (%s)", advice, dlerror());
  return planish_rt_find_functions(library, names, table, PLANISH_UNSUPPORTED_DEVICE);
}
