/* Deferred checks. A kernel tests the inputs, such as indices, and leaves a number: the verdict. Reading it at once
 * would stall the device, and cut the run's graph in two. So where the compiler finds that the later kernels are safe
 * whatever the verdicts say, those come back with the outputs, and the run fails only then. */
#pragma once

#include "runtime/gpu/staging.h"

/* Gives the entry's verdicts a block of their own, in place of the arena, so that one copy fetches them all. */
planish_status planish_rt_place_verdicts(planish_session* session);
planish_transfer planish_rt_verdicts_transfer(const planish_session* session);
/* Once that transfer has ended, fails the run if a verdict says so. */
planish_status planish_rt_judge_verdicts(planish_session* session);

/* Generated code calls this. Returns 1 if this run must read each verdict before it goes on. */
int64_t planish_rt_checks_at_once(const planish_session* session);
