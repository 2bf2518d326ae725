/* The members of planish_api for a session's inputs and outputs, and the checks on those. */
#pragma once

#include "planish/abi.h"

planish_status planish_rt_set_input(planish_session* session, int64_t index, const planish_tensor* tensor);
planish_status planish_rt_get_output(const planish_session* session, int64_t index, planish_tensor* tensor);
planish_status planish_rt_plan_output(planish_session* session, int64_t index, planish_tensor* tensor);
planish_status planish_rt_set_output(planish_session* session, int64_t index, void* memory, size_t bytes);
