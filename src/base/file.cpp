#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <system_error>
#include <utility>

namespace planish {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kSmallWrite = std::size_t{64} << 10;

template <class Call>
auto retry_if_interrupted(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

// Unlike fs::canonical, this also follows a link whose target does not exist yet.
fs::path follow_links(fs::path path) {
  constexpr int kMaxLinks = 40;
  std::error_code error;
  for (int i = 0; i < kMaxLinks && fs::is_symlink(path, error); ++i) {
    path = path.parent_path() / fs::read_symlink(path, error);
  }
  return path;
}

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

}  // namespace

FileError::FileError(std::string_view path, std::string_view action, int error_number)
    : UserError("{}: cannot {}: {}", path.substr(0, path.find('\0')), action,
                std::generic_category().message(error_number)),
      path_size_(std::min(path.size(), path.find('\0'))) {}

HeldSignals::HeldSignals() {
  sigset_t held;
  sigemptyset(&held);
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) sigaddset(&held, signal);
  pthread_sigmask(SIG_BLOCK, &held, &before_);
}

HeldSignals::~HeldSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

InputFile::InputFile(std::string path)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) throw FileError(path_, "open", errno);
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0 || S_ISDIR(status.st_mode)) {
    const int error = S_ISDIR(status.st_mode) ? EISDIR : errno;
    ::close(descriptor_);
    throw FileError(path_, "open", error);
  }
  if (S_ISREG(status.st_mode)) size_ = status.st_size;
}

InputFile::~InputFile() { ::close(descriptor_); }

Buffer InputFile::map() const {
  void* address = ::mmap(nullptr, size_, PROT_READ, MAP_SHARED, descriptor_, 0);
  if (address == MAP_FAILED) return {};
  return {{static_cast<const std::byte*>(address), size_},
          std::shared_ptr<void>(address, [size = size_](void* start) { ::munmap(start, size); })};
}

void InputFile::read_at(std::uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const auto count =
        retry_if_interrupted([&] { return ::pread(descriptor_, out.data(), out.size(), static_cast<off_t>(offset)); });
    if (count < 0) throw FileError(path_, "read", errno);
    if (count == 0) throw FileError(path_, "read, as it shrank after it was opened", EIO);
    offset += count;
    out = out.subspan(count);
  }
}

Buffer InputFile::drain() const {
  // realloc grows a large block by remapping it, so a big pipe is neither copied nor held twice.
  const std::shared_ptr<void*> memory(new void*(), [](void** block) {
    std::free(*block);
    delete block;
  });
  std::size_t size = 0;
  for (std::size_t capacity = 0;;) {
    if (size == capacity) {
      capacity += capacity / 4 + kSmallWrite;
      void* grown = std::realloc(*memory, capacity);
      if (grown == nullptr) throw FileError(path_, "read", ENOMEM);
      *memory = grown;
    }
    auto* bytes = static_cast<std::byte*>(*memory);
    const auto count = retry_if_interrupted([&] { return ::read(descriptor_, bytes + size, capacity - size); });
    if (count < 0) throw FileError(path_, "read", errno);
    if (count == 0) return {{bytes, size}, memory};
    size += count;
  }
}

Buffer map_file(const std::string& path) {
  const InputFile file(path);
  Buffer mapped = file.is_seekable() ? file.map() : Buffer();
  return mapped.size() > 0 ? mapped : file.drain();
}

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)) {
  struct stat old{};
  const bool exists = replaces_ = ::stat(path_.c_str(), &old) == 0;
  // A rename would succeed even over a write-protected file.
  if (exists ? ::access(path_.c_str(), W_OK) != 0 : errno != ENOENT || path_.empty()) {
    throw FileError(path_, "write", errno);
  }
  if (exists && (!S_ISREG(old.st_mode) || old.st_nlink == 0)) {
    descriptor_ = ::open(path_.c_str(), O_WRONLY | O_CLOEXEC);
    // A path through /proc does not say which disk is full.
    if (S_ISREG(old.st_mode)) path_ = "a temporary file in " + follow_links(path_).parent_path().string();
  } else {
    const fs::path target = follow_links(path_);
    target_ = target;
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
  // ext4 writes out a file before it replaces another, but only a file whose space it has yet to allocate.
  if (replaces_ || size <= kSmallWrite) return;
  reserved_ = true;
  if (::fallocate(descriptor_, FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(size)) != 0 && errno == ENOSPC) {
    throw FileError(path_, "write", errno);
  }
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  if (pending_.size() + bytes.size() > kSmallWrite) flush();
  if (bytes.size() > kSmallWrite) {
    write_through(bytes);
  } else if (!bytes.empty()) {
    pending_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }
}

void AtomicFile::flush() {
  write_through(std::as_bytes(std::span(pending_)));
  pending_.clear();
}

void write_all(int descriptor, std::span<const std::byte> bytes, std::string_view path, std::string_view action) {
  while (!bytes.empty()) {
    const auto count = retry_if_interrupted([&] { return ::write(descriptor, bytes.data(), bytes.size()); });
    if (count < 0) throw FileError(path, action, errno);
    bytes = bytes.subspan(count);
  }
}

void AtomicFile::write_through(std::span<const std::byte> bytes) {
  PLANISH_CHECK(descriptor_ >= 0);
  write_all(descriptor_, bytes, path_);
}

void AtomicFile::commit() {
  flush();
  // Gives back any space that was reserved and not used.
  if (reserved_ && ::ftruncate(descriptor_, ::lseek(descriptor_, 0, SEEK_CUR)) != 0)
    throw FileError(path_, "write", errno);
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
}

}  // namespace planish
