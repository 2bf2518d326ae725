/* The copies of a run between the host and a GPU. Where the driver has pinned memory, small tensors go through two
 * blocks of it, so that no copy waits and the run synchronises once. Large ones are left to the driver, which stages
 * them in pieces itself. Without pinned memory, each is a plain write or read. */
#pragma once

#include "runtime/gpu/session.h"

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
