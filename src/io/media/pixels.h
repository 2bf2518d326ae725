#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

namespace planish::io {

/// Rows of red, green and blue bytes, in the order in which the file stores them.
struct Pixels {
  static constexpr int kChannels = 3;

  std::shared_ptr<std::uint8_t> rgb;
  int width = 0;
  int height = 0;
};

/// `kind` is "JPEG", "PNG", "BMP" or "GIF". `path` is for messages. Alpha is dropped, unless the picture is to lie
/// `on_white`.
Pixels decode_pixels(std::span<const std::byte> file, std::string_view kind, const std::string& path, bool on_white);

}  // namespace planish::io
