/* The session's own sequence in a window pool. A block takes the page of one that every sliding window has left
 * behind and that no checkpoint needs, so the pool stops growing. */
#pragma once

#include <stdbool.h>

#include "planish/abi.h"

/* The first block that the row at `position` sees through `window`. */
int64_t planish_rt_first_block_seen(int64_t position, int64_t window);

/* The size that the pool needs for the sequence to grow to `blocks`. */
int64_t planish_rt_count_window_pages(const planish_session* session, int64_t blocks);
/* Gives a page to each new block, once the pool has that size, and makes the table at least `columns` wide. */
planish_status planish_rt_assign_window_pages(planish_session* session, int64_t blocks, int64_t columns);
/* Gives up the pages of the blocks past the sequence's length. */
void planish_rt_trim_window_pages(planish_session* session);
/* True if the sequence still has all pages that it needs to go on from its first `length` positions. */
bool planish_rt_has_window_at(const planish_session* session, int64_t length);

/* A member of planish_api. */
planish_status planish_rt_find_window_page(const planish_session* session, int64_t position, int64_t* page);
