/* Going back in the session's own sequence. A KV cache can be cut anywhere, but recurrent state and the pages behind a
 * sliding window are overwritten. A checkpoint is a copy of the former, and holds on to the latter. */
#pragma once

#include "planish/abi.h"

/* On a device that has been entered. */
void planish_rt_release_checkpoints(planish_session* session);

/* Members of planish_api. */
planish_status planish_rt_checkpoint_state(planish_session* session, int64_t most, int32_t is_fork);
planish_status planish_rt_find_prefix(const planish_session* session, int64_t length, int64_t* kept);
planish_status planish_rt_truncate_state(planish_session* session, int64_t length);
