/* Launching a small kernel takes longer than running it. So the second run with the same sizes and addresses is
 * recorded, and later ones are replayed with a single call. */
#pragma once

#include "planish/abi.h"

/* Calls `run`, or replays what that did in an earlier run. */
planish_status planish_rt_run_or_replay(planish_session* session, planish_status (*run)(planish_session*));
