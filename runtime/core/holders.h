/* Who holds each page and slot. The session's own sequence and the caller's sequences lie in the same pools, and
 * these checks keep each out of the other's memory. The own sequence holds the first pages and slot 0, as far as its
 * length says. For the rest, and for window pages, the session notes who has used them. */
#pragma once

#include "planish/abi.h"

typedef enum planish_holder {
  kPlanishNobody,
  kPlanishOwnSequence,
  kPlanishCaller,
  kPlanishEmptied /* The caller held it until truncate_state emptied the pools. */
} planish_holder;

/* "page", "slot" or "window page". */
const char* planish_rt_unit_name(int64_t pool);

planish_holder planish_rt_holder(const planish_session* session, int64_t pool, int64_t index);
/* The page or slot must exist. kPlanishOwnSequence is set only for window pages. */
planish_status planish_rt_set_holder(planish_session* session, int64_t pool, int64_t index, planish_holder holder);
/* Notes that all of the caller's pages and slots have lost their contents. */
void planish_rt_note_emptied(planish_session* session);

/* Fails if the session's own sequence holds this page or slot. */
planish_status planish_rt_check_not_own(const planish_session* session, int64_t pool, int64_t index);
/* Fails if the session's own sequence cannot grow to `count` pages or slots, because the caller holds one of them. */
planish_status planish_rt_check_room_for_own(const planish_session* session, int64_t pool, int64_t count);
