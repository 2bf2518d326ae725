#include <zlib.h>

#include <algorithm>
#include <new>
#include <optional>

#include "io/bytes.h"
#include "io/tensors/zip.h"

namespace planish::io {
namespace {

constexpr std::uint16_t kZip64Version = 45;
constexpr std::uint16_t kFirstOfJanuary1980 = 0x21;
constexpr std::uint16_t kAlignmentExtra = 0xd935;
constexpr std::size_t kAlignment = 64;

class Deflater {
 public:
  explicit Deflater(Sink sink) : sink_(std::move(sink)) {
    if (deflateInit2(&stream_, Z_DEFAULT_COMPRESSION, Z_DEFLATED, -MAX_WBITS, 8, Z_DEFAULT_STRATEGY) != Z_OK) {
      throw std::bad_alloc();
    }
  }
  Deflater(const Deflater&) = delete;
  Deflater& operator=(const Deflater&) = delete;
  ~Deflater() { deflateEnd(&stream_); }

  void write(Bytes bytes) {
    for (std::size_t at = 0; at < bytes.size(); at += out_.size()) {
      run(bytes.subspan(at, std::min(out_.size(), bytes.size() - at)), Z_NO_FLUSH);
    }
  }
  void finish() { run({}, Z_FINISH); }

 private:
  void run(Bytes bytes, int flush) {
    stream_.next_in = reinterpret_cast<const Bytef*>(bytes.data());
    stream_.avail_in = bytes.size();
    for (stream_.avail_out = 0; stream_.avail_out == 0;) {
      stream_.next_out = reinterpret_cast<Bytef*>(out_.data());
      stream_.avail_out = out_.size();
      PLANISH_CHECK(deflate(&stream_, flush) != Z_STREAM_ERROR);
      sink_(Bytes(out_).first(out_.size() - stream_.avail_out));
    }
  }

  Sink sink_;
  z_stream stream_{};
  std::vector<std::byte> out_ = std::vector<std::byte>(std::size_t{128} << 10);
};

// The fields that a local header and a directory entry share.
void append_member_fields(std::string& header, bool compress, std::uint32_t crc, std::uint32_t stored_size,
                          std::uint32_t size, std::string_view name, std::string_view extra) {
  append<std::uint16_t>(header, kZip64Version);
  append<std::uint16_t>(header, zip::kSizesFollow | zip::kUtf8Names);
  append<std::uint16_t>(header, compress ? zip::kDeflated : zip::kStored);
  append<std::uint16_t>(header, 0);
  append<std::uint16_t>(header, kFirstOfJanuary1980);
  append<std::uint32_t>(header, crc);
  append<std::uint32_t>(header, stored_size);
  append<std::uint32_t>(header, size);
  append<std::uint16_t>(header, name.size());
  append<std::uint16_t>(header, extra.size());
}

std::string zip64_extra(std::initializer_list<std::uint64_t> values) {
  std::string extra;
  append<std::uint16_t>(extra, zip::kZip64Extra);
  append<std::uint16_t>(extra, 8 * values.size());
  for (const std::uint64_t value : values) append<std::uint64_t>(extra, value);
  return extra;
}

// Always zip64, as NumPy's are: the deflated size is not known yet.
std::string local_header(std::string_view name, bool compress, std::uint64_t offset) {
  constexpr std::size_t kFixedSize = 30;
  std::string extra = zip64_extra({0, 0});
  const std::size_t gap = padding(offset + kFixedSize + name.size() + extra.size() + 6, kAlignment);
  if (!compress) {
    append<std::uint16_t>(extra, kAlignmentExtra);
    append<std::uint16_t>(extra, 2 + gap);
    append<std::uint16_t>(extra, kAlignment);
    extra.append(gap, '\0');
  }
  std::string header(zip::kLocalHeader);
  append_member_fields(header, compress, 0, zip::kSeeZip64, zip::kSeeZip64, name, extra);
  return header.append(name).append(extra);
}

}  // namespace

void ZipWriter::write(Bytes bytes) {
  offset_ += bytes.size();
  sink_(bytes);
}

void ZipWriter::add(std::string_view name, std::uint64_t size, const std::function<void(const Sink&)>& produce) {
  PLANISH_CHECK(name.size() <= UINT16_MAX);
  const std::uint64_t header_offset = offset_;
  write(as_bytes(local_header(name, compress_, offset_)));

  const std::uint64_t data_offset = offset_;
  std::uint32_t crc = 0;
  std::optional<Deflater> deflater;
  if (compress_) deflater.emplace([this](Bytes bytes) { write(bytes); });
  produce([&](Bytes bytes) {
    crc = crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
    if (deflater) {
      deflater->write(bytes);
    } else {
      write(bytes);
    }
  });
  if (deflater) deflater->finish();
  const std::uint64_t stored_size = offset_ - data_offset;

  std::string descriptor(zip::kDescriptor);
  append<std::uint32_t>(descriptor, crc);
  append<std::uint64_t>(descriptor, stored_size);
  append<std::uint64_t>(descriptor, size);
  write(as_bytes(descriptor));

  const bool large = std::max({size, stored_size, header_offset}) >= zip::kSeeZip64;
  const auto narrow = [&](std::uint64_t value) { return large ? zip::kSeeZip64 : static_cast<std::uint32_t>(value); };
  const std::string extra = large ? zip64_extra({size, stored_size, header_offset}) : "";
  directory_ += zip::kDirectoryEntry;
  append<std::uint16_t>(directory_, 3 << 8 | kZip64Version);  // Made on Unix.
  append_member_fields(directory_, compress_, crc, narrow(stored_size), narrow(size), name, extra);
  directory_.append(6, '\0');  // No comment, first disk, binary.
  append<std::uint32_t>(directory_, 0100644U << 16);
  append<std::uint32_t>(directory_, narrow(header_offset));
  directory_.append(name).append(extra);
  ++member_count_;
}

void ZipWriter::finish() {
  const std::uint64_t start = offset_;
  write(as_bytes(directory_));
  std::string end;
  if (member_count_ >= UINT16_MAX || offset_ >= zip::kSeeZip64) {
    end += zip::kEnd64;
    append<std::uint64_t>(end, 44);  // The rest of this record.
    append<std::uint16_t>(end, kZip64Version);
    append<std::uint16_t>(end, kZip64Version);
    end.append(8, '\0');
    for (const std::uint64_t field : {member_count_, member_count_, offset_ - start, start}) {
      append<std::uint64_t>(end, field);
    }
    end.append(zip::kEnd64Locator).append(4, '\0');
    append<std::uint64_t>(end, offset_);
    append<std::uint32_t>(end, 1);  // Disks.
  }
  end.append(zip::kEnd).append(4, '\0');
  append<std::uint16_t>(end, std::min<std::uint64_t>(member_count_, UINT16_MAX));
  append<std::uint16_t>(end, std::min<std::uint64_t>(member_count_, UINT16_MAX));
  append<std::uint32_t>(end, std::min<std::uint64_t>(directory_.size(), zip::kSeeZip64));
  append<std::uint32_t>(end, std::min<std::uint64_t>(start, zip::kSeeZip64));
  append<std::uint16_t>(end, 0);  // No comment.
  write(as_bytes(end));
}

}  // namespace planish::io
