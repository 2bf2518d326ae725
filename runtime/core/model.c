#include "runtime/core/model.h"

#include "runtime/core/error.h"
#include "runtime/core/memory.h"
#include "runtime/core/objects.h"
#include "runtime/core/pool.h"
#include "runtime/gpu/resident.h"
#include "runtime/os/cpu.h"
#include "runtime/os/libc.h"
#include "runtime/os/platform.h"

/* The first of a list of features that this CPU lacks, or NULL. */
static const char* first_lacking(const char* features, size_t* length) {
  for (const char* name = features; *name;) {
    const char* comma = strchr(name, ',');
    *length = comma ? (size_t)(comma - name) : strlen(name);
    if (*length > 0 && !planish_rt_cpu_has(name, *length)) return name;
    name += comma ? *length + 1 : *length;
  }
  return NULL;
}

/* Finds the newest code that this CPU runs. */
static planish_status choose_for_cpu(const planish_program** program) {
  size_t length = 0;
  const char* name = first_lacking((*program)->cpu_features, &length);
  while (name && (*program)->older) {
    *program = (*program)->older;
    name = first_lacking((*program)->cpu_features, &length);
  }
  if (!name) return PLANISH_OK;
  planish_rt_fail(PLANISH_UNSUPPORTED_CPU, "this CPU lacks");
  for (; name; name = first_lacking(name + length, &length)) planish_rt_explain(" %.*s", (int)length, name);
  planish_rt_explain(", which the model needs; compile it again here, or for an older target");
  return PLANISH_UNSUPPORTED_CPU;
}

static planish_status check_parameters(const planish_program* program, const void* parameters, size_t size) {
  const planish_status bad = PLANISH_BAD_PARAMETERS;
  if (!parameters) return planish_rt_fail(bad, "this library holds no weights; give it its parameter file");
  if ((uintptr_t)parameters % 8 != 0) return planish_rt_fail(bad, "the parameters must be aligned to 8 bytes");
  const planish_parameters_header* header = parameters;
  if (size < sizeof *header || memcmp(header->magic, PLANISH_PARAMETERS_MAGIC, sizeof header->magic) != 0) {
    return planish_rt_fail(bad, "the parameters are not a Planish parameter file");
  }
  if (header->version != kPlanishParametersVersion || header->layout != program->parameters_layout) {
    return planish_rt_fail(bad, "the parameters were packed for another model, target or set of options");
  }
  /* A parameter file ends with a directory, which only its own header counts. */
  const size_t needed = (size_t)program->parameters_size;
  const size_t whole = header->size > needed ? (size_t)header->size : needed;
  if (size < whole) {
    return planish_rt_fail(bad, "the parameters are truncated: %zu of %zu bytes", size, whole);
  }
  return PLANISH_OK;
}

/* Weights that outgrow the caches are read faster from huge pages. For a mapped file, this has them read as such. */
static void advise_on_weights(const char* weights, size_t size) {
  const size_t page = kPlanishHugePage;
  const size_t lead = -(uintptr_t)weights % page;
  if (size >= 32 * page) planish_rt_advise_huge_pages((void*)(weights + lead), (size - lead) / page * page);
}

static planish_status read_host(const planish_host* given, planish_host* host) {
  const planish_status status = planish_rt_read_struct("planish_host", given, host, sizeof *host);
  if (status != PLANISH_OK) return status;
  if (!host->allocate != !host->release) {
    return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "planish_host needs both of allocate and release, or neither");
  }
  if (!host->allocate) host->allocate = planish_rt_allocate;
  if (!host->release) host->release = planish_rt_release;
  if (!host->parallel_for) host->parallel_for = planish_shared_parallel_for;
  return PLANISH_OK;
}

/* The library is never closed: the threads that it may have started would outlive its code. */
static planish_status find_import(const planish_import* import, void** found) {
  void* library = *import->older ? dlopen(import->library, kBindNow) : NULL;
  if (!library && *import->older) library = dlopen(import->older, kBindNow);
  if (!library) library = dlopen(import->library, kBindNow);
  *found = library && *import->symbol ? dlsym(library, import->symbol) : library;
  if (*found) return PLANISH_OK;
  planish_rt_fail(PLANISH_VENDOR_ERROR, "the model needs %s: %s", import->library, dlerror());
  if (*import->package) planish_rt_explain("; install the package %s", import->package);
  return PLANISH_VENDOR_ERROR;
}

planish_status planish_rt_model_create(const planish_program* program, const planish_model_options* options,
                                       planish_model** model) {
  PLANISH_REQUIRE(model);
  *model = NULL;
  planish_model_options chosen = {0};
  planish_host host = {0};
  planish_status status = planish_rt_read_struct("planish_model_options", options, &chosen, sizeof chosen);
  if (!chosen.parameters) {
    chosen.parameters = program->parameters;
    chosen.parameters_size = program->parameters_size;
  }
  if (status == PLANISH_OK) status = read_host(chosen.host, &host);
  if (status == PLANISH_OK) status = choose_for_cpu(&program);
  if (status == PLANISH_OK) status = check_parameters(program, chosen.parameters, chosen.parameters_size);
  if (status == PLANISH_OK && program->device) status = planish_rt_check_device(program->device->driver, 0);
  if (status != PLANISH_OK) return status;
  if (!program->device) advise_on_weights(chosen.parameters, chosen.parameters_size);
  planish_model* made = calloc(1, sizeof *made + program->num_imports * sizeof(void*));
  if (!made) return planish_rt_fail(PLANISH_OUT_OF_MEMORY, "no memory for the model");
  *made = (planish_model){.program = program, .host = host, .parameters = chosen.parameters};
  for (int64_t i = 0; i < program->num_imports && status == PLANISH_OK; ++i) {
    status = find_import(&program->imports[i], &made->imports[i]);
  }
  if (status == PLANISH_OK) {
    *model = made;
  } else {
    free(made);
  }
  return status;
}

void planish_rt_model_destroy(planish_model* model) {
  if (model) planish_rt_release_residents(model);
  free(model);
}

static const char* input_name(const planish_model_info* info, int64_t i) { return info->inputs[i]->name; }
static const char* output_name(const planish_model_info* info, int64_t i) { return info->outputs[i]->name; }
static const char* entry_name(const planish_model_info* info, int64_t i) { return info->entries[i]->name; }

static planish_status find(const char* kind, const planish_model_info* info, int64_t count,
                           const char* (*name_at)(const planish_model_info*, int64_t), const char* name,
                           int64_t* index) {
  PLANISH_REQUIRE(name);
  PLANISH_REQUIRE(index);
  for (*index = 0; *index < count; ++*index) {
    if (strcmp(name_at(info, *index), name) == 0) return PLANISH_OK;
  }
  *index = -1;
  planish_rt_fail(PLANISH_INVALID_ARGUMENT, "the model has no %s named '%s'; expected", kind, name);
  for (int64_t i = 0; i < count; ++i) planish_rt_explain("%s '%s'", i ? "," : "", name_at(info, i));
  if (count == 0) planish_rt_explain(" none");
  return PLANISH_INVALID_ARGUMENT;
}

planish_status planish_rt_find_input(const planish_model* model, const char* name, int64_t* index) {
  PLANISH_REQUIRE(model);
  return find("input", model->program->info, model->program->info->num_inputs, input_name, name, index);
}

planish_status planish_rt_find_output(const planish_model* model, const char* name, int64_t* index) {
  PLANISH_REQUIRE(model);
  return find("output", model->program->info, model->program->info->num_outputs, output_name, name, index);
}

planish_status planish_rt_find_entry(const planish_model* model, const char* name, int64_t* index) {
  PLANISH_REQUIRE(model);
  return find("entry", model->program->info, model->program->info->num_entries, entry_name, name, index);
}
