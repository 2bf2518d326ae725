/* What a session carries from run to run: its pools of pages and of slots. */
#pragma once

#include "planish/abi.h"

/* Grows a pool to at least `count`, with memory for at least `room`, on a device that has been entered. */
planish_status planish_rt_grow_pool(planish_session* session, int64_t pool, int64_t count, int64_t room);
/* Points `buffers` at the selected entry's states. */
void planish_rt_place_states(planish_session* session);
void planish_rt_release_states(planish_session* session);

/* Members of planish_api. */
planish_status planish_rt_pool_size(const planish_session* session, int64_t pool, int64_t* count);
planish_status planish_rt_pool_reserve(planish_session* session, int64_t pool, int64_t count);
planish_status planish_rt_pool_copy(planish_session* session, int64_t pool, int64_t to, int64_t from);
planish_status planish_rt_pool_clear(planish_session* session, int64_t pool, int64_t index);
planish_status planish_rt_read_state(planish_session* session, int64_t state, int64_t first, void* memory,
                                     size_t bytes);
planish_status planish_rt_write_state(planish_session* session, int64_t state, int64_t first, const void* memory,
                                      size_t bytes);
