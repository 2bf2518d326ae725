/* A model's code is compiled, and its weights are uploaded, once for each context that its sessions use. */
#pragma once

#include "runtime/core/objects.h"

/* One buffer of whole weights. There are several if the device limits a buffer's size, and the last comes first. */
typedef struct planish_weight_buffer {
  struct planish_weight_buffer* earlier;
  int64_t start; /* Within the parameters. */
  void* buffer;
} planish_weight_buffer;

static inline planish_place place_of_weight(const planish_weight_buffer* weights, int64_t offset) {
  while (weights->start > offset) weights = weights->earlier;
  return (planish_place){weights->buffer, offset - weights->start};
}

/* A model's code and weights in one context. */
struct planish_resident {
  planish_resident* next;
  planish_queue queue;
  void* module;
  planish_weight_buffer* weights; /* NULL if there are none. */
};

/* Opens a session's `queue`, and finds or makes the model's resident for it. */
planish_status planish_rt_settle(const planish_model* model, const planish_session_options* options,
                                 planish_queue* queue, const planish_resident** found);
void planish_rt_release_residents(planish_model* model);
