/* The copies of a run between the host and a GPU. Where the driver has pinned memory, small tensors go through two
 * blocks of it, so that no copy waits and the run synchronises once. Large ones are left to the driver, which stages
 * them in pieces itself. Without pinned memory, each is a plain write or read. */
#pragma once

#include "runtime/core/objects.h"

typedef struct planish_staging {
  planish_region uploads;   /* Pinned. */
  planish_region inputs;    /* On the device, with the same layout. */
  planish_region downloads; /* Pinned. */
} planish_staging;

/* One tensor's copy. */
typedef struct planish_transfer {
  void* host;
  void* device; /* As the session addresses it. */
  size_t bytes; /* 0 if there is nothing to copy. */
  char* staged; /* Its place in a pinned block, or NULL. */
} planish_transfer;

/* Grows `region`, and loses its contents if it does. Returns false if memory is out. */
bool planish_rt_make_room(const planish_host* from, planish_region* region, size_t bytes);

/* Starts the uploads of the small tensors, and sets their `staged` and `device`. */
planish_status planish_rt_stage_uploads(planish_session* session, planish_transfer* transfers, int64_t count);
/* Starts an upload that was not staged. */
planish_status planish_rt_start_upload(planish_gpu* gpu, const planish_transfer* transfer);

/* Sets `staged` for the small tensors. The places that it gave for the last run are no longer valid. */
planish_status planish_rt_stage_downloads(planish_gpu* gpu, planish_transfer* transfers, int64_t count);
/* Copies them all, and waits for the device. One without `host` memory stays where it was staged. */
planish_status planish_rt_download(planish_session* session, const planish_transfer* transfers, int64_t count);

void planish_rt_release_staging(planish_gpu* gpu);
