#pragma once

#include <cstddef>
#include <span>

namespace planish::io {

/// How to read stored pixels so that the picture is upright. The mirrors apply to the stored axes.
struct Orientation {
  bool transpose = false;
  bool mirror_rows = false;     ///< The last stored row comes first.
  bool mirror_columns = false;  ///< The last stored column comes first.
};

/// What the EXIF data of a JPEG or PNG file says. As in viewers, missing or damaged data leaves the picture as stored.
Orientation exif_orientation(std::span<const std::byte> file);

}  // namespace planish::io
