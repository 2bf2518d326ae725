/* Times the steps of a profiled run by the device's own clock. Waiting after each step would cost more than a small
 * kernel takes, so an event is queued between steps, and all are read at the end. */
#pragma once

#include "planish/abi.h"

/* For a driver that has events. Step -1 ends the last step, and adds the times to the session's `step_seconds`. */
planish_status planish_rt_mark_step(planish_session* session, int64_t step);
