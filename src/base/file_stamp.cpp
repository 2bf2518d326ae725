#include "base/file_stamp.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <chrono>
#include <ctime>
#include <thread>

namespace planish {
namespace {

constexpr std::int64_t kSecondNs = 1'000'000'000;

std::optional<FileStamp> read_stamp(int folder, const char* path, int flags) {
  struct statx status{};
  if (::statx(folder, path, flags | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &status) != 0) return std::nullopt;
  // Unsigned, since a time may lie centuries ahead.
  const auto nanoseconds = [](const statx_timestamp& time) {
    return static_cast<std::int64_t>(static_cast<std::uint64_t>(time.tv_sec) * kSecondNs + time.tv_nsec);
  };
  return FileStamp{.device = makedev(status.stx_dev_major, status.stx_dev_minor),
                   .inode = status.stx_ino,
                   .size = status.stx_size,
                   .modified_ns = nanoseconds(status.stx_mtime),
                   .changed_ns = nanoseconds(status.stx_ctime),
                   .links = status.stx_nlink,
                   .mode = status.stx_mode};
}

}  // namespace

std::optional<FileStamp> FileStamp::of(int descriptor) { return read_stamp(descriptor, "", AT_EMPTY_PATH); }

std::optional<FileStamp> FileStamp::of(const std::string& path) { return read_stamp(AT_FDCWD, path.c_str(), 0); }

void FileStamp::wait_until_distinct() const {
  // A time without a fraction comes from a file system that counts whole seconds.
  const std::int64_t tick = changed_ns % kSecondNs == 0 ? kSecondNs : 1;
  while (true) {
    timespec now{};
    ::clock_gettime(CLOCK_REALTIME_COARSE, &now);
    const std::int64_t now_ns = now.tv_sec * kSecondNs + now.tv_nsec;
    // A time further ahead is from another machine's clock, which waiting would not catch up with.
    if (changed_ns <= now_ns - tick || changed_ns > now_ns + kSecondNs / 50) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace planish
