#include "io/media/pixels.h"

#include <stb_image.h>
#include <turbojpeg.h>

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "base/error.h"
#include "io/read_limits.h"

namespace planish::io {
namespace {

/// Feeds stb_image and notices a read past the end, which its BMP and GIF decoders would take for black pixels.
struct Feed {
  std::span<const std::byte> rest;
  bool overrun = false;

  std::span<const std::byte> take(int count) {
    const std::span<const std::byte> taken = rest.first(std::min<std::size_t>(count, rest.size()));
    rest = rest.subspan(taken.size());
    return taken;
  }

  static int read(void* self, char* out, int count) {
    Feed& feed = *static_cast<Feed*>(self);
    feed.overrun |= feed.rest.empty() && count > 0;
    const std::span<const std::byte> taken = feed.take(count);
    std::ranges::copy(taken, reinterpret_cast<std::byte*>(out));
    return static_cast<int>(taken.size());
  }
  static void skip(void* self, int count) { static_cast<Feed*>(self)->take(count); }
  static int at_end(void* self) { return static_cast<Feed*>(self)->rest.empty(); }
};

/// A BMP whose rows go downwards has a negative height.
void check_pixel_count(const Pixels& pixels, const std::string& path) {
  kPixelCount.check(std::abs(std::int64_t{pixels.width} * pixels.height), {path});
}

/// JPEG decoders round differently, by enough to move a score by a hundredth, and models were trained on libjpeg's
/// pixels. Returns nothing if the file is CMYK or irregular.
std::optional<Pixels> decode_with_libjpeg(std::span<const std::byte> file, const std::string& path) {
  const std::unique_ptr<void, int (*)(tjhandle)> decoder(tjInitDecompress(), tjDestroy);
  const auto* data = reinterpret_cast<const unsigned char*>(file.data());
  Pixels pixels;
  int sampling = 0, colours = 0;
  if (!decoder ||
      tjDecompressHeader3(decoder.get(), data, file.size(), &pixels.width, &pixels.height, &sampling, &colours) != 0)
    return std::nullopt;
  if (pixels.width <= 0 || pixels.height <= 0) return std::nullopt;
  check_pixel_count(pixels, path);
  pixels.rgb = {tjAlloc(pixels.width * pixels.height * Pixels::kChannels), tjFree};
  const int status = tjDecompress2(decoder.get(), data, file.size(), pixels.rgb.get(), 0, 0, 0, TJPF_RGB,
                                   TJFLAG_ACCURATEDCT | TJFLAG_STOPONWARNING | TJFLAG_LIMITSCANS);
  return status == 0 ? std::optional(pixels) : std::nullopt;
}

/// Turns four bytes a pixel into three, in place.
void blend_with_white(const Pixels& pixels) {
  std::uint8_t* bytes = pixels.rgb.get();
  for (std::int64_t i = 0; i < std::int64_t{pixels.width} * pixels.height; ++i) {
    const int alpha = bytes[4 * i + 3];
    for (int channel = 0; channel < Pixels::kChannels; ++channel)
      bytes[3 * i + channel] = (bytes[4 * i + channel] * alpha + 255 * (255 - alpha) + 127) / 255;
  }
}

}  // namespace

Pixels decode_pixels(std::span<const std::byte> file, std::string_view kind, const std::string& path, bool on_white) {
  if (const std::optional<Pixels> pixels = kind == "JPEG" ? decode_with_libjpeg(file, path) : std::nullopt)
    return *pixels;

  static constexpr stbi_io_callbacks kCallbacks{Feed::read, Feed::skip, Feed::at_end};
  Feed feed{file};
  Pixels pixels;
  int channels = 0;
  if (Feed ahead{file}; stbi_info_from_callbacks(&kCallbacks, &ahead, &pixels.width, &pixels.height, &channels))
    check_pixel_count(pixels, path);
  const int wanted = Pixels::kChannels + (on_white ? 1 : 0);
  pixels.rgb = {stbi_load_from_callbacks(&kCallbacks, &feed, &pixels.width, &pixels.height, &channels, wanted),
                stbi_image_free};
  if (feed.overrun) throw UserError("the {} picture '{}' is cut short; copy or download it again", kind, path);
  if (pixels.rgb && pixels.width > 0 && pixels.height > 0) {
    if (on_white) blend_with_white(pixels);
    return pixels;
  }
  const char* reason = pixels.rgb ? "no pixels" : stbi_failure_reason();
  throw UserError("cannot decode the {} picture '{}' ({}); it is damaged, or needs saving again as a plain JPEG or PNG",
                  kind, path, reason && *reason ? reason : "bad data");
}

}  // namespace planish::io
