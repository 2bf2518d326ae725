/* The inputs and outputs of a session on a GPU: used in place if they are there and aligned, and otherwise copied.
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

/* NULL unless the input is in the host's memory. */
const void* planish_rt_gpu_host_input(const planish_session* session, int64_t index);

/* Starts the copies, and points `buffers` at where they go. */
planish_status planish_rt_upload_inputs(planish_session* session);
/* Brings the outputs to where the caller expects them, and the verdicts to the host. Waits for the device. */
planish_status planish_rt_finish_outputs(planish_session* session);
