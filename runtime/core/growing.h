/* Memory for the temporaries whose size depends on data. The buffers only grow, and are kept from run to run. */
#pragma once

#include "planish/abi.h"

/* Generated code calls this for a temporary whose size it has just found. Those that share the growing buffer `number`
 * are never alive together. */
int64_t planish_rt_reserve(planish_session* session, int64_t temporary, int64_t number, int64_t bytes,
                           int64_t keeps_contents);
void planish_rt_release_growing(planish_session* session);
/* Fails unless the caller's memory for the output in `temporary` can take `bytes`. */
planish_status planish_rt_check_callers_output(const planish_session* session, int64_t temporary, int64_t bytes);
