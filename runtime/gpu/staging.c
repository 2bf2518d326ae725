#include "runtime/gpu/staging.h"

#include "runtime/os/libc.h"

enum {
  kLargestStaged = 1 << 20, /* Of one tensor. */
  kMostPinned = 8 << 20,    /* In each direction. */
  kLeastPinned = 64 << 10,
  /* The device fetches one piece while the host fills the next. With smaller ones, the driver's calls would take
   * longer than the overlap saves. */
  kUploadPiece = 256 << 10,
  kStagedAlignment = 256,
};

static size_t staged_size(size_t bytes) { return (bytes + kStagedAlignment - 1) / kStagedAlignment * kStagedAlignment; }

bool planish_rt_make_room(const planish_host* from, planish_region* region, size_t bytes) {
  if (bytes <= region->bytes) return true;
  if (region->memory) from->release(from->user, region->memory, region->bytes);
  region->memory = from->allocate(from->user, bytes);
  region->bytes = region->memory ? bytes : 0;
  return region->memory;
}

/* Pinning is slow, so a block doubles. */
static planish_status grow_pinned(planish_queue* queue, planish_region* block, size_t needed) {
  if (needed <= block->bytes) return PLANISH_OK;
  if (block->memory) queue->driver->release_pinned(queue, block->memory);
  *block = (planish_region){0};
  size_t bytes = kLeastPinned;
  while (bytes < needed) bytes *= 2;
  void* memory = NULL;
  PLANISH_TRY(queue->driver->allocate_pinned(queue, bytes, &memory));
  *block = (planish_region){memory, bytes};
  return PLANISH_OK;
}

static bool gains_from_staging(planish_queue* queue, const planish_transfer* transfer) {
  if (!queue->driver->allocate_pinned || transfer->bytes == 0 || transfer->bytes > kLargestStaged) return false;
  return transfer->bytes < kUploadPiece || !transfer->host || !queue->driver->is_pinned(queue, transfer->host);
}

/* Chooses the transfers to stage, and lays them end to end in `block`. */
static planish_status lay_out_staged(planish_queue* queue, planish_region* block, planish_transfer* transfers,
                                     int64_t count) {
  for (;;) {
    size_t used = 0;
    for (planish_transfer* each = transfers; each < transfers + count; ++each) {
      each->staged = NULL;
      if (used + each->bytes > kMostPinned || !gains_from_staging(queue, each)) continue;
      if (used < block->bytes) each->staged = (char*)block->memory + used;
      used += staged_size(each->bytes);
    }
    if (used <= block->bytes) return PLANISH_OK;
    PLANISH_TRY(grow_pinned(queue, block, used));
  }
}

static planish_status send_staged(planish_gpu* gpu, size_t begin, size_t end) {
  const planish_place to = place_of(gpu, (char*)gpu->staging.inputs.memory + begin);
  return gpu->queue.driver->start_write(&gpu->queue, to, (char*)gpu->staging.uploads.memory + begin, end - begin);
}

planish_status planish_rt_stage_uploads(planish_session* session, planish_transfer* transfers, int64_t count) {
  planish_gpu* gpu = session->gpu;
  planish_staging* staging = &gpu->staging;
  PLANISH_TRY(lay_out_staged(&gpu->queue, &staging->uploads, transfers, count));
  if (!planish_rt_make_room(&session->memory, &staging->inputs, staging->uploads.bytes)) return gpu->failure;
  size_t sent = 0;
  size_t filled = 0;
  for (planish_transfer* each = transfers; each < transfers + count; ++each) {
    if (!each->staged) continue;
    const size_t start = each->staged - (char*)staging->uploads.memory;
    each->device = (char*)staging->inputs.memory + start;
    for (size_t done = 0; done < each->bytes; done += kUploadPiece) {
      const size_t piece = each->bytes - done < kUploadPiece ? each->bytes - done : kUploadPiece;
      memcpy(each->staged + done, (const char*)each->host + done, piece);
      filled = start + done + piece;
      if (filled - sent < kUploadPiece) continue;
      PLANISH_TRY(send_staged(gpu, sent, filled));
      sent = filled;
    }
  }
  return filled > sent ? send_staged(gpu, sent, filled) : PLANISH_OK;
}

planish_status planish_rt_start_upload(planish_gpu* gpu, const planish_transfer* transfer) {
  const planish_driver* driver = gpu->queue.driver;
  return (driver->start_write ? driver->start_write : driver->write)(&gpu->queue, place_of(gpu, transfer->device),
                                                                     transfer->host, transfer->bytes);
}

planish_status planish_rt_stage_downloads(planish_gpu* gpu, planish_transfer* transfers, int64_t count) {
  return lay_out_staged(&gpu->queue, &gpu->staging.downloads, transfers, count);
}

planish_status planish_rt_download(planish_session* session, const planish_transfer* transfers, int64_t count) {
  planish_gpu* gpu = session->gpu;
  const planish_driver* driver = gpu->queue.driver;
  for (const planish_transfer* each = transfers; each < transfers + count; ++each) {
    if (each->bytes == 0) continue;
    PLANISH_TRY((driver->start_read ? driver->start_read : driver->read)(
        &gpu->queue, each->staged ? each->staged : each->host, place_of(gpu, each->device), each->bytes));
  }
  PLANISH_TRY(planish_rt_gpu_wait(session));
  gpu->is_idle = true;
  for (const planish_transfer* each = transfers; each < transfers + count; ++each) {
    if (each->staged && each->host) memcpy(each->host, each->staged, each->bytes);
  }
  return PLANISH_OK;
}
