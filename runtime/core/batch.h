/* The pages and slots that a run of a batched entry names. */
#pragma once

#include "planish/abi.h"

/* Once the inputs are where the kernels run, notes the caller as the holder of the pages and slots that they name.
 * Fails if one is the session's own sequence's, or has lost what its sequence needs. Does nothing for any other entry.
 */
planish_status planish_rt_claim_for_batch(planish_session* session);
