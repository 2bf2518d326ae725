#include "base/lease.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <future>
#include <memory>

namespace planish {
namespace {

// The signal of a broken lease. The usual SIGIO would end the process if it reached another thread; SIGURG is ignored.
constexpr int kBreakSignal = SIGURG;

struct WatcherStart {
  bool (*on_wake)(pid_t);
  std::promise<pid_t> id;
};

void* wait_for_breaks(void* argument) {
  std::unique_ptr<WatcherStart> start(static_cast<WatcherStart*>(argument));
  const auto on_wake = start->on_wake;
  const pid_t id = ::gettid();
  pthread_setname_np(pthread_self(), "planish-leases");
  start->id.set_value(id);
  start.reset();
  sigset_t awaited;
  sigemptyset(&awaited);
  sigaddset(&awaited, kBreakSignal);
  do {
    ::sigwaitinfo(&awaited, nullptr);
  } while (on_wake(id));
  return nullptr;
}

std::uint32_t file_system_of(int descriptor) {
  struct statfs status{};
  return ::fstatfs(descriptor, &status) == 0 ? static_cast<std::uint32_t>(status.f_type) : 0;
}

}  // namespace

std::optional<LeaseWatcher> LeaseWatcher::start(bool (*on_wake)(pid_t)) {
  auto* argument = new WatcherStart{on_wake};
  std::future<pid_t> started = argument->id.get_future();
  // The thread inherits this mask, so the program's own signals never go to it.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  LeaseWatcher watcher;
  const int error = pthread_create(&watcher.thread, nullptr, wait_for_breaks, argument);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (error != 0) {
    delete argument;
    return std::nullopt;
  }
  watcher.id = started.get();
  return watcher;
}

void LeaseWatcher::wake() const { pthread_kill(thread, kBreakSignal); }

bool LeaseWatcher::watch(const FileDescriptor& lease) const {
  const f_owner_ex owner{F_OWNER_TID, id};
  return ::fcntl(lease.get(), F_SETSIG, kBreakSignal) == 0 && ::fcntl(lease.get(), F_SETOWN_EX, &owner) == 0;
}

bool is_on_local_disk(int descriptor) {
  constexpr std::uint32_t kZfs = 0x2fc12fc1;
  constexpr std::uint32_t kBcachefs = 0xca451a4e;
  constexpr std::uint32_t kExfat = 0x2011bab0;
  constexpr auto kLocal =
      std::to_array<std::uint32_t>({EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC, TMPFS_MAGIC,
                                    RAMFS_MAGIC, OVERLAYFS_SUPER_MAGIC, MSDOS_SUPER_MAGIC, kZfs, kBcachefs, kExfat});
  return std::ranges::count(kLocal, file_system_of(descriptor)) > 0;
}

bool is_on_constant_disk(int descriptor) {
  constexpr auto kConstant = std::to_array<std::uint32_t>({SQUASHFS_MAGIC, EROFS_SUPER_MAGIC_V1, ISOFS_SUPER_MAGIC});
  return std::ranges::count(kConstant, file_system_of(descriptor)) > 0;
}

FileDescriptor take_lease(int descriptor, const LeaseWatcher& watcher) {
  // A lease belongs to the open file, which a duplicate of the descriptor would share.
  FileDescriptor lease(::open(fmt::format("/proc/self/fd/{}", descriptor).c_str(), O_RDONLY | O_CLOEXEC));
  if (lease && watcher.watch(lease) && ::fcntl(lease.get(), F_SETLEASE, F_RDLCK) == 0) return lease;
  const int error = errno;
  lease = FileDescriptor();
  errno = error;
  return lease;
}

bool is_broken(const FileDescriptor& lease) { return ::fcntl(lease.get(), F_GETLEASE) != F_RDLCK; }

void release_lease(const FileDescriptor& lease) { ::fcntl(lease.get(), F_SETLEASE, F_UNLCK); }

}  // namespace planish
