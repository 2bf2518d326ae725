/* From the inputs' shapes to every size, and to each temporary's place in the arena. */
#pragma once

#include "planish/abi.h"

/* Does nothing if the last plan still holds. */
planish_status planish_rt_plan(planish_session* session);
