#include "formats/source.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cctype>
#include <filesystem>

#include "base/file.h"
#include "base/text.h"

namespace planish::formats {
namespace {

namespace fs = std::filesystem;

class Memory : public Source::Storage {
 public:
  explicit Memory(Buffer bytes) : bytes_(std::move(bytes)) {}
  Buffer read(std::uint64_t offset, std::uint64_t size) const override { return bytes_.slice(offset, size); }

 private:
  Buffer bytes_;
};

class MappedFile : public Memory {
 public:
  using Memory::Memory;

  // Pages are dropped from this process once they have been passed on; they stay in the page cache.
  void scan(std::uint64_t offset, std::uint64_t size, std::size_t piece, const Sink& sink) const override {
    Storage::scan(offset, size, piece, [&](Bytes bytes) {
      sink(bytes);
      static const auto kPage = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
      if (bytes.size() < kPage) return;
      const std::size_t lead = std::bit_cast<std::uintptr_t>(bytes.data()) % kPage;
      ::madvise(const_cast<std::byte*>(bytes.data() - lead), lead + bytes.size(), MADV_DONTNEED);
    });
  }
};

class UnmappedFile : public Source::Storage {
 public:
  explicit UnmappedFile(std::unique_ptr<InputFile> file) : file_(std::move(file)) {}

  Buffer read(std::uint64_t offset, std::uint64_t size) const override {
    Buffer bytes = Buffer::allocate(size);
    file_->read_at(offset, {bytes.mutable_data(), size});
    return bytes;
  }

 private:
  std::unique_ptr<InputFile> file_;
};

bool is_inside(const fs::path& path, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, path).in1 == folder.end();
}

}  // namespace

void Source::Storage::scan(std::uint64_t offset, std::uint64_t size, std::size_t piece, const Sink& sink) const {
  for (std::uint64_t done = 0; done < size; done += piece) {
    sink(read(offset + done, std::min<std::uint64_t>(piece, size - done)).bytes());
  }
}

Source::Source(std::string name, std::shared_ptr<const Storage> storage, std::uint64_t size)
    : name_(std::make_shared<const std::string>(std::move(name))), storage_(std::move(storage)), size_(size) {}

Source::Source(std::string name, Buffer memory) : Source(std::move(name), nullptr, memory.size()) {
  storage_ = std::make_shared<Memory>(std::move(memory));
}

Source Source::open(const std::string& path, bool map) {
  try {
    auto file = std::make_unique<InputFile>(path);
    if (!file->is_seekable()) return {path, file->drain()};
    const std::uint64_t size = file->size();
    Buffer mapped = map ? file->map() : Buffer();
    if (mapped.size() > 0) return {path, std::make_shared<MappedFile>(std::move(mapped)), size};
    return {path, std::make_shared<UnmappedFile>(std::move(file)), size};
  } catch (const FileError& error) {
    throw FormatError(Cause::cannot_open, {path}, "{}", error.reason());
  }
}

Source Source::slice(std::uint64_t offset, std::uint64_t size, std::string_view tensor) const {
  std::uint64_t end = 0;
  if (__builtin_add_overflow(offset, size, &end)) {
    throw FormatError(Cause::wrong_size, place(tensor), "{} bytes at offset {} overflow 64 bits", size, offset);
  }
  if (end > size_) {
    throw FormatError(Cause::truncated, place(tensor), "truncated: {} bytes are missing (it has {} and needs {})",
                      end - size_, size_, end);
  }
  Source part = *this;
  part.offset_ += offset;
  part.size_ = size;
  return part;
}

Buffer Source::head(std::uint64_t size) const { return slice(0, std::min(size, size_)).read(); }

Source open_beside(const std::string& model_path, const std::string& relative_path, bool map, const Place& wanted_by) {
  const fs::path relative = fs::path(relative_path).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
      relative_path.find('\0') != std::string::npos) {
    throw FormatError(Cause::unsafe_path, wanted_by, "the path '{}' is outside the model's folder", relative_path);
  }
  if (model_path.empty()) {
    throw FormatError(Cause::missing_shard, wanted_by, "needs '{}' from its folder, so it must be opened by path",
                      relative_path);
  }
  const fs::path folder = fs::path(model_path).parent_path();
  const fs::path path = folder / relative;
  std::error_code error;
  const fs::path real = fs::canonical(path, error);
  if (error || !fs::is_regular_file(real, error)) {
    throw FormatError(Cause::missing_shard, wanted_by, "needs the file '{}', which is missing", path.string());
  }
  const fs::path real_folder = real.parent_path();
  if (!is_inside(real, fs::canonical(folder / ".", error)) &&
      real_folder != fs::canonical(model_path, error).parent_path() &&
      std::ranges::find(real_folder, "blobs") == real_folder.end()) {
    throw FormatError(Cause::unsafe_path, wanted_by,
                      "'{}' is a link to '{}', outside the model's folder; copy or hard-link the file there instead",
                      relative_path, real.string());
  }
  return Source::open(path, map);
}

void refuse_placeholder(const Source& source) {
  std::string text(as_text(source.head(1024).bytes()));
  if (text.starts_with("version https://git-lfs")) {
    throw FormatError(Cause::git_lfs_pointer, source.place(),
                      "this is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`");
  }
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  text.erase(0, text.find_first_not_of(" \t\r\n\xef\xbb\xbf"));
  if (text.starts_with('<') &&
      (text.find("<!doctype html") != std::string::npos || text.find("<html") != std::string::npos)) {
    throw FormatError(Cause::html_page, source.place(),
                      "this is an HTML page, not a model; download from the link to the raw file, not to its web page");
  }
}

void refuse_unrecognised(const Source& source, std::string_view expected) {
  if (source.size() == 0) throw FormatError(Cause::truncated, source.place(), "the file is empty");
  refuse_placeholder(source);
  throw FormatError(
      Cause::bad_magic, source.place(), "bad magic: a file that starts with {} is not {}",
      join(source.head(8).bytes(), " ", [](std::byte b) { return fmt::format("{:02x}", static_cast<unsigned>(b)); }),
      expected);
}

}  // namespace planish::formats
