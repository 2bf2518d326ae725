/* The thread pool.
 *
 * The caller cuts its loop into one range a seat, takes the first seat and offers the others to idle workers. Each
 * works through its own range from the front, so that consecutive kernels find their rows in the same core's cache,
 * and then steals from the back of the others'. An offer that nobody has taken is withdrawn: a caller never waits for
 * a worker that is asleep or busy with another session. */
#include "runtime/core/pool.h"

#include <stdalign.h>
#include <stdatomic.h>

#include "runtime/os/cpu.h"
#include "runtime/os/libc.h"
#include "runtime/os/platform.h"

/* Long enough to bridge the serial parts of a run, since waking a thread costs tens of microseconds. */
enum { kSpinNanoseconds = 500000, kSpinsBetweenYields = 512 };

typedef struct job job;

typedef struct {
  alignas(64) _Atomic uint64_t range; /* The unclaimed indices: the first in the low half, the end in the high half. */
  atomic_bool finished;
  const job* job;
  int64_t number;
  struct worker* offered_to;
} seat;

struct job {
  planish_task task;
  void* closure;
  int64_t first_index;
  int64_t num_seats;
  seat* seats;
};

typedef struct worker {
  alignas(64) _Atomic(seat*) mailbox; /* NULL, an offer, or &busy. */
  atomic_uint asleep;
  unsigned long thread;
} worker;

static seat busy;
static worker workers[kPlanishMaxThreads - 1];
static atomic_int num_workers;
static atomic_bool resizing;
static atomic_bool stopping;

/* Returns true now and then, when it has yielded the CPU. */
static bool spin(unsigned* spins) {
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  __builtin_arm_isb(15);
#endif
  if (++*spins % kSpinsBetweenYields != 0) return false;
  sched_yield();
  return true;
}

static bool claim(seat* from, bool front, int64_t* index) {
  uint64_t range = atomic_load_explicit(&from->range, memory_order_relaxed);
  for (;;) {
    const uint64_t begin = range & UINT32_MAX;
    const uint64_t end = range >> 32;
    if (begin == end) return false;
    *index = (int64_t)(front ? begin : end - 1);
    const uint64_t rest = front ? range + 1 : range - (UINT64_C(1) << 32);
    if (atomic_compare_exchange_weak_explicit(&from->range, &range, rest, memory_order_relaxed, memory_order_relaxed)) {
      return true;
    }
  }
}

static void work(const seat* own) {
  const job shared = *own->job;
  const int64_t number = own->number;
  for (int64_t i = 0; i < shared.num_seats; ++i) {
    seat* from = &shared.seats[(number + i) % shared.num_seats];
    int64_t index = 0;
    while (claim(from, i == 0, &index)) shared.task(shared.closure, shared.first_index + index, number);
  }
}

static void wake(worker* sleeper) {
  if (atomic_load(&sleeper->asleep) && atomic_exchange(&sleeper->asleep, 0)) planish_rt_wake(&sleeper->asleep);
}

static void sleep_until_woken(worker* self) {
  atomic_store(&self->asleep, 1);
  if (!atomic_load(&self->mailbox) && !atomic_load(&stopping)) planish_rt_sleep_while_set(&self->asleep);
  atomic_store(&self->asleep, 0);
}

static void* serve(void* argument) {
  worker* self = argument;
  planish_rt_enter_strict_floats();
  unsigned spins = 0;
  int64_t idle_since = 0;
  while (!atomic_load(&stopping)) {
    seat* offer = atomic_load(&self->mailbox);
    if (offer && atomic_compare_exchange_strong(&self->mailbox, &offer, &busy)) {
      work(offer);
      atomic_store_explicit(&self->mailbox, NULL, memory_order_release);
      atomic_store_explicit(&offer->finished, true, memory_order_release);
      spins = 0;
      idle_since = 0;
    } else if (spin(&spins)) {
      const int64_t now = now_nanoseconds();
      if (!idle_since) idle_since = now;
      if (now - idle_since > kSpinNanoseconds) {
        sleep_until_woken(self);
        idle_since = 0;
      }
    }
  }
  return NULL;
}

/* If another thread is at it, or the system refuses a thread, the loop simply runs on fewer. */
static void grow_to(int64_t wanted) {
  if (atomic_load(&num_workers) >= wanted || atomic_exchange(&resizing, true)) return;
  /* Workers inherit a full mask, so that the host's signals go to its own threads. */
  signal_set all;
  signal_set before;
  sigfillset(&all);
  pthread_sigmask(kSetSignalMask, &all, &before);
  for (int i = atomic_load(&num_workers); i < wanted; ++i) {
    atomic_store(&workers[i].mailbox, NULL);
    if (pthread_create(&workers[i].thread, NULL, serve, &workers[i]) != 0) break;
    atomic_store(&num_workers, i + 1);
  }
  pthread_sigmask(kSetSignalMask, &before, NULL);
  atomic_store(&resizing, false);
}

static void forget_workers_after_fork(void) {
  atomic_store(&num_workers, 0);
  atomic_store(&resizing, false);
}

__attribute__((constructor)) static void watch_for_fork(void) { planish_rt_call_after_fork(forget_workers_after_fork); }

__attribute__((destructor)) static void stop_workers(void) {
  unsigned spins = 0;
  while (atomic_exchange(&resizing, true)) spin(&spins);
  atomic_store(&stopping, true);
  const int count = atomic_exchange(&num_workers, 0);
  for (int i = 0; i < count; ++i) wake(&workers[i]);
  for (int i = 0; i < count; ++i) pthread_join(workers[i].thread, NULL);
  planish_rt_forget_fork_handler();
}

static void offer_seats(const job* shared) {
  const int count = atomic_load(&num_workers);
  int64_t next = 1;
  for (int i = 0; i < count && next < shared->num_seats; ++i) {
    seat* empty = NULL;
    if (!atomic_compare_exchange_strong(&workers[i].mailbox, &empty, &shared->seats[next])) continue;
    shared->seats[next++].offered_to = &workers[i];
    wake(&workers[i]);
  }
}

static void withdraw_or_await(seat* offer) {
  if (!offer->offered_to || atomic_load_explicit(&offer->finished, memory_order_acquire)) return;
  seat* expected = offer;
  if (atomic_compare_exchange_strong(&offer->offered_to->mailbox, &expected, NULL)) return;
  unsigned spins = 0;
  while (!atomic_load_explicit(&offer->finished, memory_order_acquire)) spin(&spins);
}

static void run_job(planish_task task, void* closure, int64_t first_index, int64_t count, int64_t threads) {
  seat seats[kPlanishMaxThreads];
  const job shared = {task, closure, first_index, threads < count ? threads : count, seats};
  for (int64_t i = 0; i < shared.num_seats; ++i) {
    const uint64_t begin = count * i / shared.num_seats;
    const uint64_t end = count * (i + 1) / shared.num_seats;
    seats[i] = (seat){.range = begin | end << 32, .job = &shared, .number = i};
  }
  grow_to(shared.num_seats - 1);
  offer_seats(&shared);
  work(&seats[0]);
  for (int64_t i = 1; i < shared.num_seats; ++i) withdraw_or_await(&seats[i]);
}

/* Weak, because every static library of a program brings one. */
__attribute__((weak)) void planish_shared_parallel_for(void* unused, planish_task task, void* closure, int64_t count,
                                                       int64_t threads) {
  (void)unused;
  if (threads > kPlanishMaxThreads) threads = kPlanishMaxThreads;
  for (int64_t first = 0; first < count; first += INT32_MAX) {
    run_job(task, closure, first, count - first < INT32_MAX ? count - first : INT32_MAX, threads);
  }
}
