/* A model's code is compiled, and its weights are uploaded, once for each context that its sessions use. */
#pragma once

#include "runtime/core/objects.h"

/* A model's code and weights in one context. */
struct planish_resident {
  planish_resident* next;
  planish_queue queue;
  void* module;
  void* weights;
};

/* Opens a session's `queue`, and finds or makes the model's resident for it. */
planish_status planish_rt_settle(const planish_model* model, const planish_session_options* options,
                                 planish_queue* queue, const planish_resident** found);
void planish_rt_release_residents(planish_model* model);
