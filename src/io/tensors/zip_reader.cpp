#include <zlib.h>

#include <algorithm>
#include <new>

#include "io/bytes.h"
#include "io/read_limits.h"
#include "io/tensors/lazy_tensor.h"
#include "io/tensors/zip.h"

namespace planish::io {
namespace {

using Member = ZipArchive::Member;

std::uint32_t update_crc(std::uint32_t crc, Bytes bytes) {
  return bytes.empty() ? crc : crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

[[noreturn]] void refuse_damaged(const Source& source, const Member& member, std::string_view how) {
  throw bad_file(Cause::malformed, source.place(), "the zip member '{}' is damaged: {}", member.name, how);
}

/// Checks the CRC of a member's plain bytes whenever a read reaches their end.
class VerifiedMember : public Source::Storage {
 public:
  VerifiedMember(Source data, Member member) : data_(std::move(data)), member_(std::move(member)) {}

  Buffer read(std::uint64_t offset, std::uint64_t size) const override {
    Buffer bytes = data_.slice(offset, size).read();
    if (offset + size == data_.size()) check(update_crc(crc_before(offset), bytes.bytes()));
    return bytes;
  }

  void scan(std::uint64_t offset, std::uint64_t size, std::size_t piece, const Sink& sink) const override {
    std::uint32_t crc = crc_before(offset);
    data_.slice(offset, size).scan(piece, [&](Bytes bytes) {
      crc = update_crc(crc, bytes);
      sink(bytes);
    });
    if (offset + size == data_.size()) check(crc);
  }

 private:
  void check(std::uint32_t crc) const {
    if (crc != member_.crc) refuse_damaged(data_, member_, "its checksum does not match");
  }

  std::uint32_t crc_before(std::uint64_t offset) const {
    std::uint32_t crc = 0;
    data_.slice(0, offset).scan(kPieceBytes, [&](Bytes bytes) { crc = update_crc(crc, bytes); });
    return crc;
  }

  Source data_;
  Member member_;
};

class Inflater {
 public:
  Inflater(const Source& data, const Member& member) : data_(data), member_(member) {
    if (inflateInit2(&stream_, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  void fill(std::span<std::byte> out) {
    while (!out.empty()) {
      if (stream_.avail_in == 0) take_input();
      stream_.next_out = reinterpret_cast<Bytef*>(out.data());
      const std::size_t room = stream_.avail_out = std::min(out.size(), kPieceBytes);
      const int status = inflate(&stream_, Z_NO_FLUSH);
      const std::size_t made = room - stream_.avail_out;
      if (status != Z_OK && made < out.size()) refuse_damaged(data_, member_, "it does not inflate to its stated size");
      out = out.subspan(made);
    }
  }

  void skip(std::uint64_t size) {
    std::vector<std::byte> scratch(std::min<std::uint64_t>(size, kPieceBytes));
    for (; size > scratch.size(); size -= scratch.size()) fill(scratch);
    fill(std::span(scratch).first(size));
  }

 private:
  // Copies the next input through `scan`, so that a mapped archive does not stay resident. The first pieces are small,
  // since a caller may want only a header.
  void take_input() {
    input_.resize(std::min({data_.size() - consumed_, consumed_ + 1024, std::uint64_t{kPieceBytes}}));
    data_.slice(consumed_, input_.size()).scan(kPieceBytes, [&](Bytes bytes) {
      std::ranges::copy(bytes, input_.begin());
    });
    consumed_ += input_.size();
    stream_.next_in = reinterpret_cast<Bytef*>(input_.data());
    stream_.avail_in = input_.size();
  }

  const Source& data_;
  const Member& member_;
  z_stream stream_{};
  std::vector<std::byte> input_;
  std::uint64_t consumed_ = 0;
};

class DeflatedMember : public Source::Storage {
 public:
  DeflatedMember(Source data, Member member) : data_(std::move(data)), member_(std::move(member)) {}

  Buffer read(std::uint64_t offset, std::uint64_t size) const override {
    Buffer bytes = Buffer::allocate(size);
    Inflater inflater(data_, member_);
    inflater.skip(offset);
    inflater.fill({bytes.mutable_data(), size});
    return bytes;
  }

  void scan(std::uint64_t offset, std::uint64_t size, std::size_t piece, const Sink& sink) const override {
    Buffer bytes = Buffer::allocate(std::min<std::uint64_t>(size, piece));
    Inflater inflater(data_, member_);
    inflater.skip(offset);
    for (std::uint64_t done = 0; done < size; done += piece) {
      const std::span out(bytes.mutable_data(), std::min<std::uint64_t>(piece, size - done));
      inflater.fill(out);
      sink(out);
    }
  }

 private:
  Source data_;
  Member member_;
};

Cursor cursor_at(const Source& source, std::uint64_t offset) {
  Cursor cursor(source);
  cursor.skip(offset);
  return cursor;
}

void expect_signature(Cursor& cursor, std::string_view signature) {
  if (cursor.text(signature.size()) != signature) {
    throw bad_file(Cause::malformed, cursor.source().place(), "the zip directory is damaged");
  }
}

void apply_zip64_extra(std::string_view extra, Member& member) {
  while (extra.size() >= 4) {
    const auto id = load<std::uint16_t>(extra.data());
    std::string_view body = extra.substr(4, load<std::uint16_t>(extra.data() + 2));
    extra.remove_prefix(4 + body.size());
    if (id != zip::kZip64Extra) continue;
    for (std::uint64_t* field : {&member.size, &member.stored_size, &member.header_offset}) {
      if (*field != zip::kSeeZip64 || body.size() < 8) continue;
      *field = load<std::uint64_t>(body.data());
      body.remove_prefix(8);
    }
  }
}

// Reads from the signature through the extra field, of a local header or a directory entry.
Member read_member(Cursor& cursor, std::string_view signature) {
  const bool in_directory = signature == zip::kDirectoryEntry;
  expect_signature(cursor, signature);
  cursor.skip(in_directory ? 4 : 2);  // Versions.
  Member member{};
  member.flags = cursor.read<std::uint16_t>();
  member.method = cursor.read<std::uint16_t>();
  cursor.skip(4);  // Time.
  member.crc = cursor.read<std::uint32_t>();
  member.stored_size = cursor.read<std::uint32_t>();
  member.size = cursor.read<std::uint32_t>();
  const auto name_size = cursor.read<std::uint16_t>();
  const auto extra_size = cursor.read<std::uint16_t>();
  std::uint16_t comment_size = 0;
  if (in_directory) {
    comment_size = cursor.read<std::uint16_t>();
    cursor.skip(8);  // Disk and attributes.
    member.header_offset = cursor.read<std::uint32_t>();
  }
  member.name = cursor.text(name_size);
  apply_zip64_extra(cursor.text(extra_size), member);
  cursor.skip(comment_size);
  return member;
}

// With no directory, the members' own headers may still tell how much is missing.
[[noreturn]] void refuse_truncated(const Source& source) {
  for (Cursor cursor(source); Cursor(cursor).text(4) == zip::kLocalHeader;) {
    const Member member = read_member(cursor, zip::kLocalHeader);
    if ((member.flags & zip::kSizesFollow) != 0) break;
    cursor.skip(member.stored_size, member.name);
  }
  throw bad_file(Cause::truncated, source.place(),
                 "truncated: at least 22 bytes are missing, as the zip directory that ends the file is not there");
}

struct Directory {
  std::uint64_t count;
  std::uint64_t size;
  std::uint64_t offset;
};

Directory find_directory(const Source& source) {
  constexpr std::uint64_t kEndSize = 22;
  constexpr std::uint64_t kLocatorSize = 20;
  const std::uint64_t tail_size = std::min(source.size(), kLocatorSize + kEndSize + 0xffff);
  const Buffer buffer = source.slice(source.size() - tail_size, tail_size).read();
  const std::string_view tail = as_text(buffer.bytes());
  const std::size_t at = tail_size < kEndSize ? std::string_view::npos : tail.rfind(zip::kEnd, tail_size - kEndSize);
  if (at == std::string_view::npos) refuse_truncated(source);
  if (at < kLocatorSize || !tail.substr(at - kLocatorSize).starts_with(zip::kEnd64Locator)) {
    return {load<std::uint16_t>(&tail[at + 10]), load<std::uint32_t>(&tail[at + 12]),
            load<std::uint32_t>(&tail[at + 16])};
  }
  Cursor cursor = cursor_at(source, load<std::uint64_t>(&tail[at - kLocatorSize + 8]));
  expect_signature(cursor, zip::kEnd64);
  cursor.skip(28);
  return {cursor.read<std::uint64_t>(), cursor.read<std::uint64_t>(), cursor.read<std::uint64_t>()};
}

}  // namespace

bool looks_like_zip(Bytes head) {
  return as_text(head).starts_with(zip::kLocalHeader) || as_text(head).starts_with(zip::kEnd);
}

ZipArchive::ZipArchive(Source source) : source_(std::move(source)) {
  const Directory directory = find_directory(source_);
  const Place place = source_.place();
  kTensorCount.check(directory.count, place);
  kHeaderBytes.check(directory.size, place);
  // Old writers let the count wrap at 65536, so the directory's size decides.
  const Source entries = source_.slice(directory.offset, directory.size);
  std::uint64_t count = 0;
  for (Cursor cursor(entries); cursor.remaining() > 0; read_member(cursor, zip::kDirectoryEntry))
    kTensorCount.check(++count, place);
  members_.reserve(count);
  for (Cursor cursor(entries); cursor.remaining() > 0;) members_.push_back(read_member(cursor, zip::kDirectoryEntry));
  if (members_.size() < directory.count) {
    throw bad_file(Cause::malformed, place, "the zip directory lists {} of its {} members", members_.size(),
                   directory.count);
  }
}

Source ZipArchive::open(const Member& member, Checksum checksum) const {
  if ((member.flags & zip::kEncrypted) != 0 || (member.method != zip::kStored && member.method != zip::kDeflated)) {
    throw bad_file(Cause::unsupported, source_.place(),
                   "the zip member '{}' is encrypted, or compressed other than with deflate", member.name);
  }
  Cursor cursor = cursor_at(source_, member.header_offset);
  read_member(cursor, zip::kLocalHeader);
  Source data = cursor.skip(member.stored_size, member.name);
  constexpr std::uint64_t kBestDeflateRatio = 1032;
  if (member.method == zip::kStored ? member.size != data.size() : member.size / kBestDeflateRatio > data.size()) {
    refuse_damaged(source_, member, fmt::format("{} bytes cannot hold {}", data.size(), member.size));
  }
  if (member.method == zip::kDeflated)
    data = Source(source_.name(), std::make_shared<DeflatedMember>(data, member), member.size);
  if (checksum == Checksum::ignore) return data;
  return {source_.name(), std::make_shared<VerifiedMember>(std::move(data), member), member.size};
}

}  // namespace planish::io
