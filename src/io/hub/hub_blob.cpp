#include "io/hub/hub_blob.h"

#include <fcntl.h>
#include <sha1.h>

#include <array>
#include <random>

#include "base/file.h"
#include "io/hub/hub_cache.h"

namespace planish::io {
namespace {

constexpr std::size_t kSha256Digits = 64;

const std::uint8_t* as_octets(std::string_view text) { return reinterpret_cast<const std::uint8_t*>(text.data()); }

void read_in_pieces(const std::string& path, const std::function<void(std::string_view)>& use) {
  constexpr std::uint64_t kPieceBytes = 1 << 20;
  const InputFile file(path);
  std::string piece;
  for (std::uint64_t offset = 0; offset < file.size(); offset += piece.size()) {
    piece.resize(std::min(kPieceBytes, file.size() - offset));
    file.read_at(offset, std::as_writable_bytes(std::span(piece)));
    use(piece);
  }
}

FileDescriptor open_to_append(const std::string& path) {
  return FileDescriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0666));
}

std::string digits_of(SHA2_CTX sha256) {
  std::array<char, SHA256_DIGEST_STRING_LENGTH> digits{};
  return SHA256End(&sha256, digits.data());
}

}  // namespace

bool is_checksum(std::string_view etag) { return is_hex(etag, kSha256Digits) || is_hex(etag, kSha1Digits); }

bool has_contents(const std::string& path, const std::string& etag) {
  if (etag.size() == kSha256Digits) {
    SHA2_CTX sha256{};
    SHA256Init(&sha256);
    read_in_pieces(path, [&](std::string_view piece) { SHA256Update(&sha256, as_octets(piece), piece.size()); });
    return etag == digits_of(sha256);
  }
  SHA1_CTX sha1{};
  SHA1Init(&sha1);
  const auto add = [&](std::string_view piece) { SHA1Update(&sha1, as_octets(piece), piece.size()); };
  add(fmt::format("blob {}{}", std::filesystem::file_size(path), '\0'));
  read_in_pieces(path, add);
  std::array<char, SHA1_DIGEST_STRING_LENGTH> digits{};
  return etag == SHA1End(&sha1, digits.data());
}

void make_durable(const std::string& path) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  // EINVAL and EROFS mean that the file system has nothing to wait for.
  if (!file || (fsync(file.get()) != 0 && errno != EINVAL && errno != EROFS)) throw FileError(path, "write", errno);
}

PartialBlob::PartialBlob(std::filesystem::path blob, bool is_locked)
    : blob_(std::move(blob)), etag_(blob_.filename()), path_(blob_.string() + ".incomplete") {
  if (is_locked && has_checksum()) file_ = open_to_append(path_);
  is_resumable_ = static_cast<bool>(file_);
  if (!is_resumable_) {
    path_ = fmt::format("{}.{:08x}.incomplete", blob_.string(), std::random_device()());
    file_ = open_to_append(path_);
  }
  if (!file_) throw FileError(path_, "write", errno);
  SHA256Init(&sha256_);
  read_in_pieces(path_, [&](std::string_view piece) { count(piece); });
}

PartialBlob::~PartialBlob() {
  if (!path_.empty() && (!is_resumable_ || size_ == 0)) unlink(path_.c_str());
}

bool PartialBlob::has_checksum() const { return is_checksum(etag_); }

void PartialBlob::count(std::string_view piece) {
  if (etag_.size() == kSha256Digits) SHA256Update(&sha256_, as_octets(piece), piece.size());
  size_ += piece.size();
}

void PartialBlob::append(std::string_view piece) {
  write_all(file_.get(), std::as_bytes(std::span(piece)), path_);
  count(piece);
}

void PartialBlob::clear() {
  if (ftruncate(file_.get(), 0) != 0) throw FileError(path_, "write", errno);
  size_ = 0;
  SHA256Init(&sha256_);
}

bool PartialBlob::matches() const {
  // On some network file systems every lock is granted, so another process may have appended too.
  if (std::filesystem::file_size(path_) != size_) return false;
  if (!has_checksum()) return true;
  // Git hashes the length first, and the hub does not always give that in advance.
  return etag_.size() == kSha256Digits ? etag_ == digits_of(sha256_) : has_contents(path_, etag_);
}

bool PartialBlob::commit() {
  // A network file system reports a full disk only when a descriptor is closed.
  if (close(fcntl(file_.get(), F_DUPFD_CLOEXEC, 0)) != 0) throw FileError(path_, "write", errno);
  if (!matches()) return false;
  make_durable(path_);
  std::filesystem::rename(path_, blob_);
  path_.clear();
  make_durable(blob_.parent_path());
  return true;
}

}  // namespace planish::io
