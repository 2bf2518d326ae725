#include "runtime/core/tensors.h"

#include "runtime/core/error.h"
#include "runtime/core/objects.h"
#include "runtime/core/plan.h"
#include "runtime/gpu/ports.h"

/* Keeps the products of sizes that a plan computes far from overflow. */
static const int64_t kMaxElements = INT64_C(1) << 40;

static void explain_dtype(planish_dtype dtype) {
  switch (dtype.code) {
    case PLANISH_INT: planish_rt_explain("i%d", dtype.bits); break;
    case PLANISH_UINT: planish_rt_explain("u%d", dtype.bits); break;
    case PLANISH_FLOAT: planish_rt_explain("f%d", dtype.bits); break;
    case PLANISH_BFLOAT: planish_rt_explain("bf%d", dtype.bits); break;
    case PLANISH_COMPLEX: planish_rt_explain("c%d", dtype.bits); break;
    case PLANISH_BOOL: planish_rt_explain("bool"); break;
    default: planish_rt_explain("(type code %d, %d bits)", dtype.code, dtype.bits);
  }
  if (dtype.lanes != 1) planish_rt_explain("x%d", dtype.lanes);
}

static planish_status wrong_type(const planish_tensor_info* expected, const planish_tensor* given) {
  planish_rt_fail(PLANISH_INVALID_ARGUMENT, "input '%s': expected ", expected->name);
  explain_dtype(expected->dtype);
  planish_rt_explain("[");
  for (int axis = 0; axis < expected->ndim; ++axis) planish_rt_explain(axis ? ",%s" : "%s", expected->dim_names[axis]);
  planish_rt_explain("], got ");
  explain_dtype(given->dtype);
  planish_rt_explain("[");
  for (int axis = 0; axis < given->ndim; ++axis) planish_rt_explain(axis ? ",%ld" : "%ld", given->shape[axis]);
  planish_rt_explain("]");
  return PLANISH_INVALID_ARGUMENT;
}

static bool has_type(const planish_tensor_info* expected, const planish_tensor* given) {
  const planish_dtype dtype = given->dtype;
  if (dtype.code != expected->dtype.code || dtype.bits != expected->dtype.bits || dtype.lanes != 1) return false;
  if (given->ndim != expected->ndim) return false;
  for (int axis = 0; axis < given->ndim; ++axis) {
    if (given->shape[axis] < 0) return false;
    if (expected->shape[axis] >= 0 && given->shape[axis] != expected->shape[axis]) return false;
  }
  return true;
}

static bool is_aligned(uintptr_t address, planish_dtype dtype) { return address % (dtype.bits / 8) == 0; }

/* Returns what is wrong with how the tensor lies in memory, or NULL. */
static const char* storage_problem(const planish_session* session, const planish_tensor* tensor) {
  if (tensor->device.type != PLANISH_CPU && !session->gpu) return "is on another device; expected PLANISH_CPU";
  int64_t dense_stride = 1;
  bool dense = true;
  bool empty = false;
  for (int axis = tensor->ndim - 1; axis >= 0; --axis) {
    const int64_t extent = tensor->shape[axis];
    if (extent == 0) empty = true;
    if (extent <= 1) continue;
    if (tensor->strides && tensor->strides[axis] != dense_stride) dense = false;
    if (extent > kMaxElements / dense_stride) return "has more than 2^40 elements";
    dense_stride *= extent;
  }
  if (empty) return NULL;
  if (!dense) return "has strides; expected a dense, row-major tensor";
  if (!tensor->data) return "has no data";
  if (!is_aligned((uintptr_t)tensor->data + tensor->byte_offset, tensor->dtype)) return "is misaligned for its type";
  return NULL;
}

static planish_status bind_input(planish_session* session, int64_t index, const planish_tensor* tensor) {
  const planish_entry_info* info = session->entry->info;
  if (!has_type(info->inputs[index], tensor)) return wrong_type(info->inputs[index], tensor);
  const char* problem = storage_problem(session, tensor);
  if (problem) return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "input '%s' %s", info->inputs[index]->name, problem);
  if (session->gpu) PLANISH_TRY(planish_rt_gpu_set_input(session, index, tensor));

  int64_t* shape = session->input_shapes + axes_before(info->inputs, index);
  for (int axis = 0; axis < tensor->ndim; ++axis) {
    if (shape[axis] != tensor->shape[axis]) session->planned = false;
    shape[axis] = tensor->shape[axis];
  }
  if (!session->gpu) session->buffers[index] = tensor->data ? (char*)tensor->data + tensor->byte_offset : NULL;
  session->input_is_set[index] = true;
  return PLANISH_OK;
}

planish_status planish_rt_set_input(planish_session* session, int64_t index, const planish_tensor* tensor) {
  PLANISH_REQUIRE(session);
  PLANISH_REQUIRE(tensor);
  if (tensor->ndim > 0) PLANISH_REQUIRE(tensor->shape);
  PLANISH_TRY(planish_rt_check_index("input", index, session->entry->info->num_inputs));
  /* Without a window pool, one table serves every layer. */
  const int64_t follower = session->window > 0 ? -1 : find_sequence_input(session->entry, kPlanishWindowTable);
  if (index == follower) return PLANISH_OK;
  PLANISH_TRY(bind_input(session, index, tensor));
  const bool is_followed = follower >= 0 && index == find_sequence_input(session->entry, kPlanishBlockTable);
  return is_followed ? bind_input(session, follower, tensor) : PLANISH_OK;
}

static planish_tensor describe_output(const planish_entry_info* info, int64_t index, const int64_t* all_shapes) {
  return (planish_tensor){
      .device = {PLANISH_CPU, 0},
      .ndim = info->outputs[index]->ndim,
      .dtype = info->outputs[index]->dtype,
      .shape = all_shapes + axes_before(info->outputs, index),
  };
}

planish_status planish_rt_get_output(const planish_session* session, int64_t index, planish_tensor* tensor) {
  PLANISH_REQUIRE(session);
  PLANISH_REQUIRE(tensor);
  const planish_entry* entry = session->entry;
  const planish_entry_info* info = entry->info;
  PLANISH_TRY(planish_rt_check_index("output", index, info->num_outputs));
  if (!session->has_outputs) return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "there are outputs only after a run");
  *tensor = describe_output(info, index, session->output_shapes);
  tensor->data = temporary_buffers(session)[entry->output_temporaries[index]];
  if (session->gpu) planish_rt_gpu_locate_output(session, index, tensor);
  return PLANISH_OK;
}

planish_status planish_rt_plan_output(planish_session* session, int64_t index, planish_tensor* tensor) {
  PLANISH_REQUIRE(session);
  PLANISH_REQUIRE(tensor);
  const planish_entry_info* info = session->entry->info;
  PLANISH_TRY(planish_rt_check_index("output", index, info->num_outputs));
  PLANISH_TRY(planish_rt_plan(session));
  *tensor = describe_output(info, index, session->output_shapes + axes_before(info->outputs, info->num_outputs));
  if (session->gpu) planish_rt_gpu_locate_output(session, index, tensor);
  return PLANISH_OK;
}

planish_status planish_rt_set_output(planish_session* session, int64_t index, void* memory, size_t bytes) {
  PLANISH_REQUIRE(session);
  const planish_entry_info* info = session->entry->info;
  PLANISH_TRY(planish_rt_check_index("output", index, info->num_outputs));
  if (!is_aligned((uintptr_t)memory, info->outputs[index]->dtype)) {
    return planish_rt_fail(PLANISH_INVALID_ARGUMENT, "output '%s' is misaligned for its type",
                           info->outputs[index]->name);
  }
  if (session->gpu) return planish_rt_gpu_set_output(session, index, memory, bytes);
  session->callers_memory[session->entry->output_temporaries[index]] = (planish_region){memory, bytes};
  return PLANISH_OK;
}
