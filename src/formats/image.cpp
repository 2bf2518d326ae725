#include "formats/image.h"

#include <stb_image.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <memory>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "formats/exif.h"
#include "formats/pixels.h"

namespace planish::formats {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::string_view kind;
  std::size_t offset;
  std::string_view magic;
  bool decodable;
};

// stb_image 2.27 has a PNM decoder, but it overruns its buffer on 16-bit files.
constexpr Signature kSignatures[] = {
    {"JPEG", 0, "\xFF\xD8\xFF", true},
    {"PNG", 0, "\x89PNG\r\n\x1A\n", true},
    {"GIF", 0, "GIF87a", true},
    {"GIF", 0, "GIF89a", true},
    {"BMP", 0, "BM", true},
    {"PNM", 0, "P5", false},
    {"PNM", 0, "P6", false},
    {"WebP", 8, "WEBPVP8", false},
    {"TIFF", 0, "II*\0"sv, false},
    {"TIFF", 0, "MM\0*"sv, false},
    {"HEIC", 4, "ftyphei", false},
    {"HEIC", 4, "ftypmif1", false},
    {"AVIF", 4, "ftypavi", false},
    {"JPEG XL", 4, "JXL \r\n", false},
};

const Signature* recognise(std::span<const std::byte> bytes) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  for (const Signature& signature : kSignatures) {
    if (!text.substr(std::min(signature.offset, text.size())).starts_with(signature.magic)) continue;
    if (signature.magic.size() > 2) return &signature;
    // Two letters prove little: a safetensors file starts with a length, which may spell them.
    const auto* data = reinterpret_cast<const stbi_uc*>(bytes.data());
    const int size = static_cast<int>(std::min<std::size_t>(bytes.size(), INT_MAX));
    int width = 0, height = 0, channels = 0;
    if (stbi_info_from_memory(data, size, &width, &height, &channels) && width > 0) return &signature;
  }
  return nullptr;
}

/// One direction of the upright picture, in terms of the stored pixels.
struct Axis {
  std::int64_t extent;
  std::int64_t stride;
  bool mirrored;

  std::int64_t offset(std::int64_t index) const { return (mirrored ? extent - 1 - index : index) * stride; }
};

struct Picture {
  std::shared_ptr<std::uint8_t> rgb;
  Axis rows, columns;
};

Picture decode(const std::string& path) {
  const Buffer file = map_file(path);
  const Signature* signature = recognise(file.bytes());
  if (!signature) throw UserError("'{}' is not a JPEG, PNG, BMP or GIF picture", path);
  if (!signature->decodable) {
    throw UserError("'{}' is a {} picture, which Planish cannot decode; save it as JPEG or PNG", path, signature->kind);
  }
  const Pixels pixels = decode_pixels(file.bytes(), signature->kind, path);
  const Orientation orientation = exif_orientation(file.bytes());
  Picture picture{pixels.rgb,
                  {pixels.height, std::int64_t{pixels.width} * Pixels::kChannels, orientation.mirror_rows},
                  {pixels.width, Pixels::kChannels, orientation.mirror_columns}};
  if (orientation.transpose) std::swap(picture.rows, picture.columns);
  return picture;
}

/// The size that covers the crop and its margin, with timm's rounding: one pixel more would shift every sample.
std::array<double, 2> resized_size(const Picture& picture, std::int64_t height, std::int64_t width, double fraction) {
  const auto rows = static_cast<double>(picture.rows.extent);
  const auto columns = static_cast<double>(picture.columns.extent);
  const double least_rows = std::floor(static_cast<double>(height) / fraction);
  const double least_columns = std::floor(static_cast<double>(width) / fraction);
  if (height == width) {
    const double short_side = std::min(rows, columns);
    return {std::floor(least_rows * rows / short_side), std::floor(least_rows * columns / short_side)};
  }
  const double shrink = std::min(rows / least_rows, columns / least_columns);
  return {std::nearbyint(rows / shrink), std::nearbyint(columns / shrink)};
}

/// The triangle, or the Catmull-Rom cubic.
double filter_weight(Interpolation interpolation, double distance) {
  const double x = std::abs(distance);
  if (interpolation == Interpolation::bilinear) return std::max(0.0, 1 - x);
  if (x < 1) return 1 - (x * x * (2.5 - (1.5 * x)));
  return x < 2 ? -0.5 * (x - 1) * (x - 2) * (x - 2) : 0;
}

/// The source pixels along one axis that make one result pixel.
struct Window {
  std::int64_t first;
  std::vector<double> weights;

  std::int64_t end() const { return first + std::ssize(weights); }

  /// Rounds to eight bits, as Pillow does after each direction; that is what the networks were trained on.
  template <class Pixel>
  std::uint8_t blend(const Pixel& pixel_at) const {
    double sum = 0;
    for (std::int64_t i = first; i < end(); ++i) sum += weights[i - first] * pixel_at(i);
    return static_cast<std::uint8_t>(std::clamp(std::round(sum), 0.0, 255.0));
  }
};

/// Windows for the middle `kept` pixels of an axis resized from `extent` to `resized`.
std::vector<Window> crop_windows(std::int64_t extent, double resized, std::int64_t kept, Interpolation interpolation) {
  const double step = static_cast<double>(extent) / resized;
  // Widening the filter when shrinking is what prevents aliasing.
  const double spread = std::max(step, 1.0);
  const double reach = spread * (interpolation == Interpolation::bilinear ? 1 : 2);
  const double margin = std::nearbyint((resized - static_cast<double>(kept)) / 2);
  std::vector<Window> windows;
  for (std::int64_t index = 0; index < kept; ++index) {
    const double centre = (margin + static_cast<double>(index) + 0.5) * step;
    Window window{.first = std::max<std::int64_t>(std::llround(centre - reach), 0)};
    const std::int64_t end = std::min<std::int64_t>(std::llround(centre + reach), extent);
    double total = 0;
    for (std::int64_t i = window.first; i < end; ++i) {
      total +=
          window.weights.emplace_back(filter_weight(interpolation, (static_cast<double>(i) + 0.5 - centre) / spread));
    }
    for (double& weight : window.weights) weight /= total;
    windows.push_back(std::move(window));
  }
  return windows;
}

/// Resizing in one direction.
struct Pass {
  Axis axis;
  std::vector<Window> windows;
  std::int64_t result_stride;
};

void check_request(std::int64_t height, std::int64_t width, const ImageRecipe& recipe) {
  if (height <= 0 || width <= 0) throw UserError("cannot resize a picture to {}x{} pixels", height, width);
  if (!std::isnormal(recipe.crop_fraction) || recipe.crop_fraction < 0 || recipe.crop_fraction > 1) {
    throw UserError("the crop fraction is {}, but must be above 0 and at most 1", recipe.crop_fraction);
  }
  if (std::ranges::count(recipe.std, 0.0F) > 0) throw UserError("a colour's standard deviation must not be 0");
}

}  // namespace

bool is_image(std::span<const std::byte> bytes) { return recognise(bytes) != nullptr; }

Tensor load_image(const std::string& path, std::int64_t height, std::int64_t width, const ImageRecipe& recipe) {
  check_request(height, width, recipe);
  Tensor result(DType::f32, {Pixels::kChannels, height, width});
  const Picture picture = decode(path);
  const auto [resized_rows, resized_columns] = resized_size(picture, height, width, recipe.crop_fraction);
  Pass first{picture.columns, crop_windows(picture.columns.extent, resized_columns, width, recipe.interpolation), 1};
  Pass second{picture.rows, crop_windows(picture.rows.extent, resized_rows, height, recipe.interpolation), width};
  // Pillow's order, which decides the rounding: columns first, unless far more rows go.
  const double lost_rows = static_cast<double>(picture.rows.extent) - resized_rows;
  const double lost_columns = static_cast<double>(picture.columns.extent) - resized_columns;
  if (lost_rows > 0 && lost_rows > 2 * lost_columns) std::swap(first, second);

  std::vector<std::uint8_t> halfway(second.axis.extent);
  for (int channel = 0; channel < Pixels::kChannels; ++channel) {
    const std::span<float> plane = result.mutable_values<float>().subspan(channel * height * width);
    for (std::int64_t a = 0; a < std::ssize(first.windows); ++a) {
      for (std::int64_t i = second.windows.front().first; i < second.windows.back().end(); ++i) {
        const stbi_uc* line = picture.rgb.get() + second.axis.offset(i) + channel;
        halfway[i] = first.windows[a].blend([&](auto j) { return line[first.axis.offset(j)]; });
      }
      for (std::int64_t b = 0; b < std::ssize(second.windows); ++b) {
        const float level = second.windows[b].blend([&](auto i) { return halfway[i]; });
        plane[(a * first.result_stride) + (b * second.result_stride)] =
            ((level / 255) - recipe.mean[channel]) / recipe.std[channel];
      }
    }
  }
  return result;
}

}  // namespace planish::formats
