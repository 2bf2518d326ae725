/* The members of planish_api that make a session, and choose its entry. */
#pragma once

#include "planish/abi.h"

planish_status planish_rt_session_create(const planish_model* model, const planish_session_options* options,
                                         planish_session** session);
void planish_rt_session_destroy(planish_session* session);
planish_status planish_rt_select_entry(planish_session* session, int64_t index);
