/* The inputs and outputs of a session on a GPU: used in place if they are there, and copied if they are the host's.
 * The arguments have been checked as far as a CPU's are. */
#pragma once

#include "runtime/core/objects.h"

planish_status planish_rt_gpu_set_input(planish_session* session, int64_t index, const planish_tensor* tensor);
/* Makes each run upload this memory of the host's. */
void planish_rt_gpu_set_host_input(planish_session* session, int64_t index, planish_region given);
planish_status planish_rt_gpu_set_output(planish_session* session, int64_t index, void* memory, size_t bytes);
/* Forgets all memory that the caller gave. */
void planish_rt_gpu_forget_ports(planish_session* session);
/* Turns the address in `tensor`, which may be NULL, into what the caller can use. */
void planish_rt_gpu_locate_output(const planish_session* session, int64_t index, planish_tensor* tensor);

planish_status planish_rt_upload_inputs(planish_session* session);
/* Does nothing for a session that keeps its tensors on the device. */
planish_status planish_rt_download_outputs(planish_session* session);
