// Linux's read leases, and a thread that hears when one is broken. See kept_file.h for their use.
#pragma once

#include <pthread.h>

#include <optional>

#include "base/descriptor.h"

namespace planish {

/// A thread that sleeps until a lease is broken. A plain value, so that a forked child can drop its parent's.
struct LeaseWatcher {
  pthread_t thread{};
  pid_t id = 0;

  /// The thread calls `on_wake` with its id at each break, and ends when that returns false. Nothing if no thread can
  /// be started.
  static std::optional<LeaseWatcher> start(bool (*on_wake)(pid_t id));
  void wake() const;
  /// Makes this thread the one that is signalled when the lease is broken.
  bool watch(const FileDescriptor& lease) const;
};

/// Returns whether every write to the file goes through this machine's kernel, so that a lease sees it.
bool is_on_local_disk(int descriptor);
/// Returns whether the file system cannot be written to at all, as opposed to being mounted read-only.
bool is_on_constant_disk(int descriptor);

/// Opens the file anew, with a lease. On failure `errno` is EAGAIN if the file is open for writing.
FileDescriptor take_lease(int descriptor, const LeaseWatcher& watcher);
bool is_broken(const FileDescriptor& lease);
/// Ends a lease. Closing its descriptor is not enough while a mapping or another process refers to the open file.
void release_lease(const FileDescriptor& lease);

}  // namespace planish
