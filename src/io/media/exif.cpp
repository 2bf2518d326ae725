#include "io/media/exif.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace planish::io {
namespace {

using namespace std::string_view_literals;

/// Clipped to the end of `bytes`, as every offset here comes from the file.
std::string_view part(std::string_view bytes, std::size_t offset, std::size_t size) {
  return bytes.substr(std::min(offset, bytes.size()), size);
}

std::size_t number(std::string_view bytes, std::size_t offset, std::size_t size, bool big_endian = true) {
  const std::string_view digits = part(bytes, offset, size);
  std::size_t value = 0;
  for (std::size_t i = 0; i < digits.size(); ++i) {
    value = value << 8 | static_cast<std::uint8_t>(digits[big_endian ? i : digits.size() - 1 - i]);
  }
  return value;
}

std::string_view exif_of_jpeg(std::string_view file) {
  constexpr std::size_t kApp1 = 0xE1;
  constexpr std::size_t kStartOfScan = 0xDA;
  constexpr std::size_t kFill = 0xFF;
  constexpr std::string_view kLabel = "Exif\0\0"sv;
  for (std::size_t at = 2; number(file, at, 1) == kFill;) {
    const std::size_t marker = number(file, at + 1, 1);
    if (marker == kStartOfScan) break;
    const std::size_t length = number(file, at + 2, 2);
    const std::string_view body = part(part(file, at + 2, length), 2, length);
    if (marker == kApp1 && body.starts_with(kLabel)) return body.substr(kLabel.size());
    at += marker == kFill ? 1 : 2 + length;
  }
  return {};
}

std::string_view exif_of_png(std::string_view file) {
  // After the signature, each chunk is a length, a name, the data and a checksum.
  for (std::size_t at = 8; at < file.size(); at += 12 + number(file, at, 4)) {
    if (part(file, at + 4, 4) == "eXIf") return part(file, at + 8, number(file, at, 4));
  }
  return {};
}

/// EXIF data is a TIFF file, and the orientation an entry of its first directory.
std::size_t orientation_code(std::string_view tiff) {
  constexpr std::size_t kOrientationTag = 0x112;
  constexpr std::size_t kEntrySize = 12;
  const bool big_endian = tiff.starts_with("MM");
  const std::size_t directory = number(tiff, 4, 4, big_endian);
  const std::size_t entries = number(tiff, directory, 2, big_endian);
  for (std::size_t i = 0; i < entries; ++i) {
    const std::string_view entry = part(tiff, directory + 2 + (i * kEntrySize), kEntrySize);
    if (number(entry, 0, 2, big_endian) == kOrientationTag) return number(entry, 8, 2, big_endian);
  }
  return 0;
}

}  // namespace

Orientation exif_orientation(std::span<const std::byte> file) {
  static constexpr std::array<Orientation, 9> kByCode = {{
      {},
      {},
      {.mirror_columns = true},
      {.mirror_rows = true, .mirror_columns = true},
      {.mirror_rows = true},
      {.transpose = true},
      {.transpose = true, .mirror_rows = true},
      {.transpose = true, .mirror_rows = true, .mirror_columns = true},
      {.transpose = true, .mirror_columns = true},
  }};
  const std::string_view bytes(reinterpret_cast<const char*>(file.data()), file.size());
  std::size_t code = 0;
  if (bytes.starts_with("\xFF\xD8")) code = orientation_code(exif_of_jpeg(bytes));
  if (bytes.starts_with("\x89PNG")) code = orientation_code(exif_of_png(bytes));
  return code < kByCode.size() ? kByCode[code] : Orientation{};
}

}  // namespace planish::io
