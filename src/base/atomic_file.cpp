#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <random>
#include <utility>

#include "base/file.h"
#include "base/kept_file.h"

namespace planish {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kSmallWrite = std::size_t{64} << 10;

std::string temporary_name_beside(const fs::path& target) {
  std::random_device random;
  return target.parent_path() / fmt::format(".planish-{:08x}{:08x}.tmp", random(), random());
}

// Returns -1 where the system has no unnamed files, or no way to name one later.
int open_unnamed([[maybe_unused]] const fs::path& folder) {
#ifdef O_TMPFILE
  if (::access("/proc/self/fd", X_OK) == 0) {
    return ::open(folder.empty() ? "." : folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  }
#endif
  return -1;
}

/// Some file systems have nothing to sync, and say so with EINVAL.
void sync_descriptor(int descriptor, const std::string& path) {
  if (::fsync(descriptor) != 0 && errno != EINVAL) throw FileError(path, "write", errno);
}

}  // namespace

std::string follow_links(const std::string& path) {
  constexpr int kMaxLinks = 40;
  fs::path target = path;
  std::error_code error;
  for (int i = 0; i < kMaxLinks && fs::is_symlink(target, error); ++i) {
    target = target.parent_path() / fs::read_symlink(target, error);
  }
  return target;
}

void sync_folder_of(const std::string& path) {
  // A folder that may be written but not read cannot be opened, so its names reach the disk in the kernel's own time.
  const FileDescriptor folder(::open((fs::path(path).parent_path() / ".").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder) sync_descriptor(folder.get(), path);
}

HeldSignals::HeldSignals() {
  sigset_t held;
  sigemptyset(&held);
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) sigaddset(&held, signal);
  pthread_sigmask(SIG_BLOCK, &held, &before_);
}

HeldSignals::~HeldSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

AtomicFile::AtomicFile(std::string path, Durability durability) : path_(std::move(path)) {
  struct stat old{};
  const bool exists = ::stat(path_.c_str(), &old) == 0;
  // A rename would succeed even over a write-protected file.
  if (exists ? ::access(path_.c_str(), W_OK) != 0 : errno != ENOENT || path_.empty()) {
    throw FileError(path_, "write", errno);
  }
  if (exists && (!S_ISREG(old.st_mode) || old.st_nlink == 0)) {
    const std::string opened = path_;
    // A path through /proc does not say which disk is full.
    if (S_ISREG(old.st_mode)) path_ = "a temporary file in " + fs::path(follow_links(path_)).parent_path().string();
    descriptor_ = ::open(opened.c_str(), O_WRONLY | O_CLOEXEC);  // Last, so that errno is this call's.
  } else {
    const fs::path target = follow_links(path_);
    target_ = target;
    syncs_ = durability == Durability::synced;
    descriptor_ = open_unnamed(target.parent_path());
    if (descriptor_ < 0) {
      temporary_ = temporary_name_beside(target);
      descriptor_ = ::open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
    }
    if (exists && descriptor_ >= 0) ::fchmod(descriptor_, old.st_mode & 0777);
  }
  if (descriptor_ < 0) throw FileError(path_, "write", errno);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

bool AtomicFile::is_unfinished(const std::string& path) {
  return fs::path(path).filename().string().starts_with(".planish-") && path.ends_with(".tmp");
}

void AtomicFile::reserve(std::uint64_t size) {
  if (size <= kSmallWrite) return;
  reserved_ = true;
  if (::fallocate(descriptor_, FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(size)) != 0 && errno == ENOSPC) {
    throw FileError(path_, "write", errno);
  }
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  // Linux caches a file in huge pages only where one call wrote them whole, and mapped weights are read faster there.
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  const std::size_t unit = target_.empty() ? kSmallWrite : kHugePage;
  while (!bytes.empty()) {
    const std::size_t room = unit - (size_ + pending_.size()) % unit;
    const bool is_whole = room == unit && bytes.size() >= unit;
    const auto piece = bytes.first(is_whole ? bytes.size() / unit * unit : std::min(room, bytes.size()));
    if (is_whole) {
      write_through(piece);
    } else {
      pending_.append(reinterpret_cast<const char*>(piece.data()), piece.size());
      if (piece.size() == room) write_pending();
    }
    bytes = bytes.subspan(piece.size());
  }
}

void AtomicFile::write_pending() {
  write_through(std::as_bytes(std::span(pending_)));
  pending_.clear();
}

void AtomicFile::write_through(std::span<const std::byte> bytes) {
  PLANISH_CHECK(descriptor_ >= 0);
  // Writeback starts on each stretch while the next is being made, which leaves `flush` little to wait for.
  constexpr std::uint64_t kStretch = std::uint64_t{8} << 20;
  while (!bytes.empty()) {
    const auto piece = bytes.first(std::min<std::uint64_t>(bytes.size(), kStretch - size_ % kStretch));
    write_all(descriptor_, piece, path_);
    bytes = bytes.subspan(piece.size());
    size_ += piece.size();
    if (syncs_ && size_ % kStretch == 0)
      ::sync_file_range(descriptor_, static_cast<off_t>(size_ - kStretch), kStretch, SYNC_FILE_RANGE_WRITE);
  }
}

void AtomicFile::flush() {
  write_pending();
  if (flushed_size_ == size_) return;
  // Gives back any space that was reserved and not used.
  if (reserved_ && ::ftruncate(descriptor_, static_cast<off_t>(size_)) != 0) throw FileError(path_, "write", errno);
  if (syncs_) sync_descriptor(descriptor_, path_);
  flushed_size_ = size_;
}

void AtomicFile::commit() {
  flush();
  require_all_kept();  // What was written may have come from a mapping that has lost its contents.
  const HeldSignals held;
  if (!target_.empty() && temporary_.empty()) {
    // A link cannot replace a file, so the finished data has a temporary name for an instant.
    std::string name = temporary_name_beside(target_);
    const std::string self = fmt::format("/proc/self/fd/{}", descriptor_);
    if (::linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      throw FileError(path_, "write", errno);
    }
    temporary_ = std::move(name);
  }
  if (::close(std::exchange(descriptor_, -1)) != 0) throw FileError(path_, "write", errno);
  if (!target_.empty() && std::rename(temporary_.c_str(), target_.c_str()) != 0) throw FileError(path_, "write", errno);
  temporary_.clear();
  if (syncs_) sync_folder_of(target_);
}

}  // namespace planish
