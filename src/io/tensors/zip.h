#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "io/source.h"

// The part of the zip format that npz and PyTorch use. libzip cannot say where a member lies, which mapping needs,
// nor write to a pipe.
namespace planish::io {

bool looks_like_zip(Bytes head);

class ZipArchive {
 public:
  struct Member {
    std::string name;
    std::uint16_t flags;
    std::uint16_t method;
    std::uint32_t crc;
    std::uint64_t stored_size;
    std::uint64_t size;
    std::uint64_t header_offset;
  };
  enum class Checksum : std::uint8_t { verify, ignore };

  explicit ZipArchive(Source source);

  const std::vector<Member>& members() const { return members_; }
  /// The checksum is verified by any read that reaches the member's end. A deflated member is inflated from its start
  /// by every read, so it should be read in few steps.
  Source open(const Member& member, Checksum checksum) const;

 private:
  Source source_;
  std::vector<Member> members_;
};

/// Never seeks. Stored members start at multiples of 64 bytes, and the same members always give the same bytes.
class ZipWriter {
 public:
  ZipWriter(Sink sink, bool compress) : sink_(std::move(sink)), compress_(compress) {}

  /// `produce` must pass on exactly `size` bytes.
  void add(std::string_view name, std::uint64_t size, const std::function<void(const Sink&)>& produce);
  void finish();

 private:
  void write(Bytes bytes);

  Sink sink_;
  bool compress_;
  std::uint64_t offset_ = 0;
  std::uint64_t member_count_ = 0;
  std::string directory_;
};

namespace zip {
inline constexpr std::string_view kLocalHeader = "PK\3\4";
inline constexpr std::string_view kDescriptor = "PK\7\10";
inline constexpr std::string_view kDirectoryEntry = "PK\1\2";
inline constexpr std::string_view kEnd = "PK\5\6";
inline constexpr std::string_view kEnd64 = "PK\6\6";
inline constexpr std::string_view kEnd64Locator = "PK\6\7";
inline constexpr std::uint16_t kStored = 0;
inline constexpr std::uint16_t kDeflated = 8;
inline constexpr std::uint16_t kEncrypted = 1;
inline constexpr std::uint16_t kSizesFollow = 8;
inline constexpr std::uint16_t kUtf8Names = 0x800;
inline constexpr std::uint16_t kZip64Extra = 1;
/// In a 32-bit field: the value is in the zip64 record.
inline constexpr std::uint32_t kSeeZip64 = 0xffffffff;
}  // namespace zip

}  // namespace planish::io
