#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "base/input_log.h"
#include "base/kept_file.h"
#include "base/temporary_files.h"

namespace planish {
namespace {

template <class Call>
auto retry_if_interrupted(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

}  // namespace

FileError::FileError(std::string_view path, std::string_view reason)
    : UserError("{}: {}", path.substr(0, path.find('\0')), reason),
      path_size_(std::min(path.size(), path.find('\0'))) {}

FileError::FileError(std::string_view path, std::string_view action, int error_number)
    : FileError(path, fmt::format("cannot {}: {}", action, std::generic_category().message(error_number))) {}

FileError FileError::changed(std::string_view path) {
  return {path, "the file changed after it was opened; open it again"};
}

void write_all(int descriptor, std::span<const std::byte> bytes, std::string_view path, std::string_view action) {
  while (!bytes.empty()) {
    const auto count = retry_if_interrupted([&] { return ::write(descriptor, bytes.data(), bytes.size()); });
    if (count < 0) throw FileError(path, action, errno);
    bytes = bytes.subspan(count);
  }
}

void read_all(int descriptor, std::uint64_t offset, std::span<std::byte> out, std::string_view path) {
  while (!out.empty()) {
    const auto count =
        retry_if_interrupted([&] { return ::pread(descriptor, out.data(), out.size(), static_cast<off_t>(offset)); });
    if (count < 0) throw FileError(path, "read", errno);
    if (count == 0) throw FileError::changed(path);
    offset += count;
    out = out.subspan(count);
  }
}

InputFile::InputFile(std::string path)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
  const std::optional<FileStamp> opened = descriptor_ ? FileStamp::of(descriptor_.get()) : std::nullopt;
  if (!opened || S_ISDIR(opened->mode)) throw FileError(path_, "open", opened ? EISDIR : errno);
  stamp_ = *opened;
}

bool InputFile::is_scratch() const { return stamp_.links == 0 && (stamp_.mode & TemporaryFiles::kModeMark) != 0; }

std::uint64_t InputFile::size() const { return S_ISREG(stamp_.mode) ? stamp_.size : 0; }

Buffer InputFile::map() const {
  if (size() > kSmallBytes)
    return is_scratch() ? map_constant(descriptor_.get(), size()) : map_leased(descriptor_.get(), stamp_, path_);
  Buffer copy = Buffer::allocate(size());
  read_all(descriptor_.get(), 0, {copy.mutable_data(), copy.size()}, path_);
  const std::optional<FileStamp> now = FileStamp::of(descriptor_.get());
  if (!now || !now->is_same_version(stamp_)) throw FileError::changed(path_);
  // The copy is made read-only, so that callers see no difference from a mapping.
  return {copy.bytes(), std::make_shared<const Buffer>(copy)};
}

Buffer InputFile::contents() const {
  if (!is_seekable()) return drain();
  const Buffer mapped = map();
  return mapped.size() > 0 ? mapped : map_copy(descriptor_.get(), stamp_, path_);
}

void InputFile::read_at(std::uint64_t offset, std::span<std::byte> out) const {
  stamp_.wait_until_distinct();
  read_all(descriptor_.get(), offset, out, path_);
  // The ctime reveals a writer that set the mtime back. Replacing the file by a rename also changes the ctime, but that
  // lowers the link count and leaves our contents intact.
  const std::optional<FileStamp> now = FileStamp::of(descriptor_.get());
  if (!now || !now->is_same_version(stamp_) || (now->changed_ns != stamp_.changed_ns && now->links == stamp_.links))
    throw FileError::changed(path_);
}

Buffer InputFile::drain() const {
  // realloc grows a large block by remapping it, so a big pipe is neither copied nor held twice.
  const std::shared_ptr<void*> memory(new void*(), [](void** block) {
    std::free(*block);
    delete block;
  });
  constexpr std::size_t kLeastGrowth = std::size_t{64} << 10;
  std::size_t size = 0;
  for (std::size_t capacity = 0;;) {
    if (size == capacity) {
      capacity += capacity / 4 + kLeastGrowth;
      void* grown = std::realloc(*memory, capacity);
      if (grown == nullptr) throw FileError(path_, "read", ENOMEM);
      *memory = grown;
    }
    auto* bytes = static_cast<std::byte*>(*memory);
    const auto count = retry_if_interrupted([&] { return ::read(descriptor_.get(), bytes + size, capacity - size); });
    if (count < 0) throw FileError(path_, "read", errno);
    if (count == 0) return {{bytes, size}, memory};
    size += count;
  }
}

Buffer map_file(const std::string& path) {
  const InputFile file(path);
  InputLog::note(file);
  return file.contents();
}

}  // namespace planish
