#include "base/fork.h"

#include <gnu/libc-version.h>
#include <pthread.h>

#include <cstring>
#include <set>

namespace planish {
namespace {

// Each ForkDelay holds this lock for reading, and `fork` for writing. Writers go first, or threads that compile in turn
// could keep `fork` waiting for ever.
constexpr pthread_rwlock_t kNoDelays = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
pthread_rwlock_t delays = kNoDelays;
thread_local int own_delays = 0;

std::mutex brief_mutexes_lock;
std::set<BriefMutex*>* brief_mutexes = nullptr;  // Never destroyed, since threads may outlive the statics.

/// Before 2.36, glibc runs the handlers under a lock that loading a model takes too, so waiting could deadlock.
bool may_wait_for_delays() { return own_delays == 0 && strverscmp(gnu_get_libc_version(), "2.36") >= 0; }

void before_fork() {
  if (may_wait_for_delays()) pthread_rwlock_wrlock(&delays);
  brief_mutexes_lock.lock();
  if (!brief_mutexes) return;
  for (BriefMutex* mutex : *brief_mutexes) mutex->lock();
}

void unlock_brief_mutexes() {
  if (brief_mutexes) {
    for (BriefMutex* mutex : *brief_mutexes) mutex->unlock();
  }
  brief_mutexes_lock.unlock();
}

void after_fork_in_parent() {
  unlock_brief_mutexes();
  if (may_wait_for_delays()) pthread_rwlock_unlock(&delays);
}

void after_fork_in_child() {
  unlock_brief_mutexes();
  delays = kNoDelays;
  if (own_delays > 0) pthread_rwlock_rdlock(&delays);
}

// Each of our shared libraries has a copy of this file. Registering at load makes `fork` wait for a library before
// those that it calls.
__attribute__((constructor)) void register_fork_handlers() {
  pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

}  // namespace

ForkDelay::ForkDelay() {
  if (own_delays++ == 0) pthread_rwlock_rdlock(&delays);
}

ForkDelay::~ForkDelay() {
  if (--own_delays == 0) pthread_rwlock_unlock(&delays);
}

BriefMutex::BriefMutex() {
  const std::scoped_lock listing(brief_mutexes_lock);
  if (!brief_mutexes) brief_mutexes = new std::set<BriefMutex*>;
  brief_mutexes->insert(this);
}

BriefMutex::~BriefMutex() {
  const std::scoped_lock listing(brief_mutexes_lock);
  brief_mutexes->erase(this);
}

}  // namespace planish
