#include "io/source.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <filesystem>

#include "base/input_log.h"
#include "base/kept_file.h"

namespace planish::io {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kCopiedPiece = std::size_t{8} << 20;

FormatError unreadable(const std::string& path, const FileError& error) {
  std::error_code ignored;
  const bool is_missing = fs::status(path, ignored).type() == fs::file_type::not_found;
  return bad_file(is_missing ? Cause::missing_file : Cause::cannot_open, {path}, "{}", error.reason());
}

class Memory : public Source::Storage {
 public:
  explicit Memory(Buffer bytes) : bytes_(std::move(bytes)) {}
  Buffer read(std::uint64_t offset, std::uint64_t size) const override { return bytes_.slice(offset, size); }
  bool is_resident() const override { return true; }

 private:
  Buffer bytes_;
};

class MappedFile : public Memory {
 public:
  using Memory::Memory;

  Buffer read(std::uint64_t offset, std::uint64_t size) const override {
    Buffer bytes = Memory::read(offset, size);
    require_kept(bytes.data());
    return bytes;
  }

  // Pages are dropped from this process once they have been passed on; they stay in the page cache.
  void scan(std::uint64_t offset, std::uint64_t size, std::size_t piece, const Sink& sink) const override {
    Storage::scan(offset, size, piece, [&](Bytes bytes) {
      sink(bytes);
      require_kept(bytes.data());
      static const auto kPage = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
      if (bytes.size() < kPage) return;
      const std::size_t lead = std::bit_cast<std::uintptr_t>(bytes.data()) % kPage;
      ::madvise(const_cast<std::byte*>(bytes.data() - lead), lead + bytes.size(), MADV_DONTNEED);
    });
  }
};

/// Each read checks that the file is as it was opened.
class UnmappedFile : public Source::Storage {
 public:
  explicit UnmappedFile(InputFile file) : file_(std::move(file)) {}

  Buffer read(std::uint64_t offset, std::uint64_t size) const override {
    Buffer bytes = Buffer::allocate(size);
    read_at(offset, {bytes.mutable_data(), size});
    return bytes;
  }

  void copy(std::uint64_t offset, std::span<std::byte> out, const Sink& filled) const override {
    for (std::size_t done = 0; done < out.size(); done += kCopiedPiece) {
      const std::span<std::byte> piece = out.subspan(done, std::min(kCopiedPiece, out.size() - done));
      read_at(offset + done, piece);
      filled(piece);
    }
  }

 private:
  void read_at(std::uint64_t offset, std::span<std::byte> out) const {
    try {
      file_.read_at(offset, out);
    } catch (const FileError& error) {
      throw bad_file(Cause::cannot_open, {file_.path()}, "{}", error.reason());
    }
  }

  InputFile file_;
};

bool is_inside(const fs::path& path, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, path).in1 == folder.end();
}

/// True if `folder` is in a snapshot of a Hugging Face cache, CACHE/models--OWNER--NAME/snapshots/COMMIT, and `file` is
/// a blob of that repository or of the store that the cache's repositories share. Both paths are canonical.
bool is_blob_for(const fs::path& file, fs::path folder) {
  for (; folder.has_relative_path(); folder = folder.parent_path()) {
    const fs::path repository = folder.parent_path().parent_path();
    const std::string name = repository.filename();
    if (folder.parent_path().filename() != "snapshots" ||
        !(name.starts_with("models--") || name.starts_with("datasets--") || name.starts_with("spaces--")))
      continue;
    const fs::path store = repository.parent_path() / "blobs";
    std::error_code absent;
    return file.parent_path() == repository / "blobs" ||
           (file.parent_path().parent_path() == store && fs::exists(store / ".huggingface-shared-blobs", absent));
  }
  return false;
}

}  // namespace

void Source::Storage::scan(std::uint64_t offset, std::uint64_t size, std::size_t piece, const Sink& sink) const {
  for (std::uint64_t done = 0; done < size; done += piece) {
    sink(read(offset + done, std::min<std::uint64_t>(piece, size - done)).bytes());
  }
}

void Source::Storage::copy(std::uint64_t offset, std::span<std::byte> out, const Sink& filled) const {
  std::byte* next = out.data();
  scan(offset, out.size(), kCopiedPiece, [&](Bytes piece) {
    next = std::ranges::copy(piece, next).out;
    filled({next - piece.size(), next});
  });
}

Source::Source(std::string name, std::shared_ptr<const Storage> storage, std::uint64_t size)
    : name_(std::make_shared<const std::string>(std::move(name))), storage_(std::move(storage)), size_(size) {}

Source::Source(std::string name, Buffer memory) : Source(std::move(name), nullptr, memory.size()) {
  storage_ = std::make_shared<Memory>(std::move(memory));
}

Source Source::open(const std::string& path, bool map) {
  try {
    InputFile file(path);
    InputLog::note(file);
    const std::uint64_t size = file.size();
    if (size <= InputFile::kSmallBytes) return {path, file.contents()};
    Buffer mapped = map ? file.map() : Buffer();
    if (mapped.size() > 0) return {path, std::make_shared<MappedFile>(std::move(mapped)), size};
    return {path, std::make_shared<UnmappedFile>(std::move(file)), size};
  } catch (const FileError& error) {
    throw unreadable(path, error);
  }
}

Source Source::slice(std::uint64_t offset, std::uint64_t size, std::string_view tensor) const {
  std::uint64_t end = 0;
  if (__builtin_add_overflow(offset, size, &end)) {
    throw bad_file(Cause::wrong_size, place(tensor), "{} bytes at offset {} overflow 64 bits", size, offset);
  }
  if (end > size_) {
    throw bad_file(Cause::truncated, place(tensor), "truncated: {} bytes are missing (it has {} and needs {})",
                   end - size_, size_, end);
  }
  Source part = *this;
  part.offset_ += offset;
  part.size_ = size;
  return part;
}

Buffer Source::head(std::uint64_t size) const { return slice(0, std::min(size, size_)).read(); }

Buffer first_bytes(const std::string& path, std::size_t most) {
  try {
    const InputFile file(path);
    Buffer start = Buffer::allocate(std::min<std::uint64_t>(file.size(), most));
    file.read_at(0, {start.mutable_data(), start.size()});
    return start;
  } catch (const FileError& error) {
    throw unreadable(path, error);
  }
}

Source open_beside(const std::string& model_path, const std::string& relative_path, bool map, const Place& wanted_by) {
  const fs::path relative = fs::path(relative_path).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
      relative_path.find('\0') != std::string::npos) {
    throw bad_file(Cause::unsafe_path, wanted_by, "the path '{}' is outside the model's folder", relative_path);
  }
  if (model_path.empty()) {
    throw bad_file(Cause::missing_shard, wanted_by, "needs '{}' from its folder, so it must be opened by path",
                   relative_path);
  }
  const fs::path folder = fs::path(model_path).parent_path();
  const fs::path path = folder / relative;
  std::error_code error;
  const fs::path real = fs::canonical(path, error);
  if (error || !fs::is_regular_file(real, error)) {
    throw bad_file(Cause::missing_shard, wanted_by, "needs the file '{}', which is missing", path.string());
  }
  const fs::path real_folder = fs::canonical(folder / ".", error);
  if (!is_inside(real, real_folder) && real.parent_path() != fs::canonical(model_path, error).parent_path() &&
      !is_blob_for(real, real_folder)) {
    throw bad_file(Cause::unsafe_path, wanted_by,
                   "'{}' is a link to '{}', outside the model's folder; copy or hard-link the file there instead",
                   relative_path, real.string());
  }
  return Source::open(path, map);
}

}  // namespace planish::io
