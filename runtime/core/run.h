/* The members of planish_api that run the selected entry. */
#pragma once

#include "planish/abi.h"

planish_status planish_rt_run(planish_session* session);
planish_status planish_rt_run_profiled(planish_session* session, double* seconds);
void planish_rt_cancel(planish_session* session);
