/* From the plan to the address of every temporary. */
#pragma once

#include "planish/abi.h"

/* Finds memory for the plan, and points `buffers` at it. */
planish_status planish_rt_place_buffers(planish_session* session);
void planish_rt_release_buffers(planish_session* session);

/* Members of planish_api. */
planish_status planish_rt_arena_size(planish_session* session, size_t* bytes);
planish_status planish_rt_set_arena(planish_session* session, void* memory, size_t bytes);
