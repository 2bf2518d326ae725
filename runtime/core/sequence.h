/* The session's own sequence. An entry that leaves the sequence inputs to the session continues it: the rows follow
 * those of earlier runs, block i is in page i, and the slot is 0. For any other entry, the first three do nothing. */
#pragma once

#include "planish/abi.h"

/* Once the caller's inputs have given `sizes` the number of rows, adds the sizes that depend on the sequence. */
void planish_rt_size_own_sequence(planish_session* session);
/* After the plan, grows the pools to hold the sequence, and sets the sequence inputs. Fails if the
 * sequence would grow into a page or a slot that the caller holds. */
planish_status planish_rt_supply_own_sequence(planish_session* session);
/* After a run that succeeded, adds its rows. */
void planish_rt_advance_own_sequence(planish_session* session);

/* A member of planish_api. */
planish_status planish_rt_state_length(const planish_session* session, int64_t* length);
