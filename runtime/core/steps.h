/* What generated code calls as it goes through the steps of a run. */
#pragma once

#include "planish/abi.h"

/* Times the step before, in a profiled run. Returns PLANISH_OK unless the run is cancelled. Step -1 is none. */
int64_t planish_rt_begin_step(planish_session* session, int64_t step);
/* While threads run different steps, a profile gives each its thread's share of the time `since`. Returns the time
 * now. */
int64_t planish_rt_charge_step(planish_session* session, int64_t step, int64_t since);
/* Fails the run with the message of a requirement. */
int64_t planish_rt_refuse(planish_session* session, int64_t requirement);
/* Without a session, the calling thread does it all. */
void planish_rt_parallel_for(planish_session* session, planish_task task, void* closure, int64_t count);
