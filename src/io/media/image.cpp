#include "io/media/image.h"

#include <stb_image.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <memory>
#include <numbers>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "io/media/exif.h"
#include "io/media/pixels.h"
#include "io/read_limits.h"

namespace planish::io {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::string_view kind;
  std::size_t offset;
  std::string_view magic;
  bool decodable;
};

// PNM is not decoded: stb_image 2.27 has a decoder, but it overruns its buffer on 16-bit files.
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
    // A signature of two letters proves little, since the length that starts a safetensors file may spell them.
    const auto* data = reinterpret_cast<const stbi_uc*>(bytes.data());
    const int size = static_cast<int>(std::min<std::size_t>(bytes.size(), INT_MAX));
    int width = 0, height = 0, channels = 0;
    if (stbi_info_from_memory(data, size, &width, &height, &channels) && width > 0) return &signature;
  }
  return nullptr;
}

/// One direction of the upright picture, in terms of the stored pixels.
struct PictureAxis {
  std::int64_t extent;
  std::int64_t stride;
  bool mirrored;

  std::int64_t offset(std::int64_t index) const { return (mirrored ? extent - 1 - index : index) * stride; }
};

struct Picture {
  std::shared_ptr<std::uint8_t> rgb;
  PictureAxis rows, columns;
};

Picture decode(const std::string& path, bool on_white) {
  const Buffer file = map_file(path);
  const Signature* signature = recognise(file.bytes());
  if (!signature) throw UserError("'{}' is not a JPEG, PNG, BMP or GIF picture", path);
  if (!signature->decodable) {
    throw UserError("'{}' is a {} picture, which Planish cannot decode; save it as JPEG or PNG", path, signature->kind);
  }
  const Pixels pixels = decode_pixels(file.bytes(), signature->kind, path, on_white);
  const Orientation orientation = exif_orientation(file.bytes());
  Picture picture{pixels.rgb,
                  {pixels.height, std::int64_t{pixels.width} * Pixels::kChannels, orientation.mirror_rows},
                  {pixels.width, Pixels::kChannels, orientation.mirror_columns}};
  if (orientation.transpose) std::swap(picture.rows, picture.columns);
  return picture;
}

using Sides = std::array<double, 2>;

/// The short side becomes `shortest`, unless the long side would then pass a `longest` that is not 0.
Sides with_shortest_edge(const Sides& sides, double shortest, double longest) {
  const auto [low, high] = std::minmax(sides[0], sides[1]);
  const double exact = longest > 0 && high / low * shortest > longest ? longest * low / high : shortest;
  const double short_side = std::nearbyint(exact);
  const double long_side = short_side == low ? high : std::floor(exact * high / low);
  return sides[1] < sides[0] ? Sides{long_side, short_side} : Sides{short_side, long_side};
}

/// Each case copies the order of operations and the rounding of timm or transformers: one pixel more would shift them
/// all.
Sides resized_size(const Sides& sides, const ImageSize& size, const ImageRecipe& recipe) {
  const auto [rows, columns] = sides;
  Sides wanted{static_cast<double>(size[0]), static_cast<double>(size[1])};
  if (recipe.crops_to_input()) {
    for (double& side : wanted) side = std::floor(side / recipe.crop_fraction);
  }
  const auto multiple = static_cast<double>(recipe.multiple);
  switch (recipe.fit) {
    case ImageFit::center:
    case ImageFit::border: {
      if (recipe.fit == ImageFit::center && wanted[0] == wanted[1]) return with_shortest_edge(sides, wanted[0], 0);
      const auto [least, most] = std::minmax({rows / wanted[0], columns / wanted[1]});
      const double shrink = recipe.fit == ImageFit::center ? least : most;
      return {std::nearbyint(rows / shrink), std::nearbyint(columns / shrink)};
    }
    case ImageFit::shortest_edge:
      wanted = with_shortest_edge(sides, wanted[0], wanted[1]);
      return {wanted[0] - std::fmod(wanted[0], multiple), wanted[1] - std::fmod(wanted[1], multiple)};
    case ImageFit::within: {
      const double scale = std::min(wanted[0] / rows, wanted[1] / columns);
      return {std::floor(rows * scale), std::floor(columns * scale)};
    }
    case ImageFit::least_change: {
      const Sides scales{wanted[0] / rows, wanted[1] / columns};
      const double scale = scales[std::abs(1 - scales[1]) < std::abs(1 - scales[0]) ? 1 : 0];
      wanted = {scale * rows, scale * columns};
      break;
    }
    case ImageFit::unchanged: return sides;
    case ImageFit::squash:
    case ImageFit::exact: break;
  }
  return {std::nearbyint(wanted[0] / multiple) * multiple, std::nearbyint(wanted[1] / multiple) * multiple};
}

double sinc(double x) { return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x); }

/// How far each filter reaches, in the order of Interpolation.
constexpr std::array kFilterRadii{0.5, 3.0, 1.0, 2.0, 0.5, 1.0};

double filter_weight(Interpolation interpolation, double distance) {
  const double x = std::abs(distance);
  if (interpolation == Interpolation::box) return distance > -0.5 && distance <= 0.5 ? 1 : 0;
  if (x >= kFilterRadii.at(static_cast<int>(interpolation))) return 0;
  if (interpolation == Interpolation::bilinear) return 1 - x;
  if (interpolation == Interpolation::lanczos) return sinc(x) * sinc(x / 3);
  if (interpolation == Interpolation::hamming) return sinc(x) * (0.54 + 0.46 * std::cos(std::numbers::pi * x));
  // The Catmull-Rom cubic.
  return x < 1 ? 1 - (x * x * (2.5 - (1.5 * x))) : -0.5 * (x - 1) * (x - 2) * (x - 2);
}

/// The source pixels along one axis that make one result pixel.
struct FilterWindow {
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

/// For the pixel `index` of an axis that is resized from `extent` to `resized`.
FilterWindow window_at(double index, std::int64_t extent, double resized, Interpolation interpolation) {
  const double step = static_cast<double>(extent) / resized;
  const double centre = (index + 0.5) * step;
  // Widening the filter when shrinking is what prevents aliasing.
  const double spread = std::max(step, 1.0);
  const double reach = spread * kFilterRadii.at(static_cast<int>(interpolation));
  FilterWindow window{.first = std::max<std::int64_t>(std::llround(centre - reach), 0)};
  const std::int64_t end = std::min<std::int64_t>(std::llround(centre + reach), extent);
  double total = 0;
  for (std::int64_t i = window.first; i < end; ++i) {
    total +=
        window.weights.emplace_back(filter_weight(interpolation, (static_cast<double>(i) + 0.5 - centre) / spread));
  }
  for (double& weight : window.weights) weight = total == 0 ? 0 : weight / total;
  return window;
}

/// The windows of `count` pixels from `first` on, for nearest-neighbour resizing. Which of two equally near pixels wins
/// depends on the rounding: Pillow adds up its steps in f64, and PyTorch multiplies in f32.
std::vector<FilterWindow> nearest_windows(double first, std::int64_t count, std::int64_t extent, double resized,
                                          bool as_pillow) {
  const double step = static_cast<double>(extent) / resized;
  double sum = step / 2;
  for (std::int64_t i = 0; as_pillow && static_cast<double>(i) < first; ++i) sum += step;
  std::vector<FilterWindow> windows;
  for (std::int64_t i = 0; i < count; ++i, sum += step) {
    const double product = static_cast<float>((first + static_cast<double>(i) + 0.5) * static_cast<float>(step));
    windows.push_back({std::min(static_cast<std::int64_t>(as_pillow ? sum : product), extent - 1), {1.0}});
  }
  return windows;
}

/// Resizes along one axis, and computes only the middle `kept` pixels.
struct ResizePass {
  ResizePass(const PictureAxis& source, double resized, std::int64_t kept, std::int64_t stride,
             const ImageRecipe& recipe)
      : axis(source), result_stride(stride) {
    const double spare = (resized - static_cast<double>(kept)) / 2;
    // When an odd number of pixels is cropped, torchvision rounds the margin to even, and transformers rounds it down.
    const double margin = spare < 0 ? 0 : (recipe.crops_to_input() ? std::nearbyint(spare) : std::floor(spare));
    border = spare < 0 ? static_cast<std::int64_t>(-spare) : 0;
    const std::int64_t count = std::min(kept, static_cast<std::int64_t>(resized));
    if (recipe.interpolation == Interpolation::nearest) {
      windows = nearest_windows(margin, count, axis.extent, resized, recipe.crops_to_input());
      return;
    }
    for (std::int64_t i = 0; i < count; ++i)
      windows.push_back(window_at(margin + static_cast<double>(i), axis.extent, resized, recipe.interpolation));
  }

  std::int64_t result_offset(std::int64_t window) const { return (border + window) * result_stride; }

  PictureAxis axis;
  std::int64_t result_stride;
  std::int64_t border;  ///< The pixels of the result that come before the picture, where that is smaller than the crop.
  std::vector<FilterWindow> windows;
};

/// The sizes that a picture goes through.
struct Framing {
  Sides resized;
  ImageSize kept;
  ImageSize padded;
};

Framing frame(const Picture& picture, const ImageSize& input, const ImageRecipe& recipe, const std::string& path) {
  const Sides sides{static_cast<double>(picture.rows.extent), static_cast<double>(picture.columns.extent)};
  ImageSize size = recipe.size;
  for (const int axis : {0, 1}) {
    if (recipe.crops_to_input() && input[axis] > 0) size[axis] = input[axis];
  }
  Framing framing{resized_size(sides, size, recipe), recipe.crops_to_input() ? size : recipe.crop};
  for (const int axis : {0, 1}) {
    const double resized = framing.resized[axis];
    if (!std::isgreaterequal(resized, 1) || resized > INT32_MAX) {
      throw UserError(
          "the model's settings would resize '{}' from {}x{} to {}x{} pixels; give one of usual proportions", path,
          sides[1], sides[0], framing.resized[1], framing.resized[0]);
    }
    if (framing.kept[axis] == 0) framing.kept[axis] = static_cast<std::int64_t>(resized);
    framing.padded[axis] = recipe.padded[axis] == 0 ? framing.kept[axis] : recipe.padded[axis];
    if (framing.padded[axis] < framing.kept[axis]) {
      throw UserError("'{}' gets a side of {} pixels, which is more than the {} of the model's pad_size", path,
                      framing.kept[axis], framing.padded[axis]);
    }
    kPixelCount.check(framing.padded[axis], {path});
  }
  kPixelCount.check(framing.padded[0] * framing.padded[1], {path});
  return framing;
}

}  // namespace

bool is_image(std::span<const std::byte> bytes) { return recognise(bytes) != nullptr; }

HostTensor load_image(const std::string& path, std::int64_t height, std::int64_t width, const ImageRecipe& recipe) {
  recipe.check();
  const Picture picture = decode(path, recipe.is_on_white);
  const auto [resized, kept, padded] = frame(picture, {height, width}, recipe, path);
  ResizePass first(picture.columns, resized[1], kept[1], 1, recipe);
  ResizePass second(picture.rows, resized[0], kept[0], padded[1], recipe);
  // The order of the two passes decides the rounding. transformers resizes with PyTorch, which does the width first.
  // timm resizes with Pillow, which does the same unless far more rows than columns are dropped.
  const double lost_rows = static_cast<double>(picture.rows.extent) - resized[0];
  const double lost_columns = static_cast<double>(picture.columns.extent) - resized[1];
  if (recipe.crops_to_input() && lost_rows > 0 && lost_rows > 2 * lost_columns) std::swap(first, second);

  HostTensor result(ElementType::f32, {Pixels::kChannels, padded[0], padded[1]});
  std::ranges::fill(result.mutable_values<float>(), 0.0F);
  std::vector<std::uint8_t> halfway(second.axis.extent);
  for (int channel = 0; channel < Pixels::kChannels; ++channel) {
    const auto normalised = [&](double level) {
      return (static_cast<float>(level * recipe.scale) - recipe.mean[channel]) / recipe.std[channel];
    };
    const std::span<float> plane = result.mutable_values<float>().subspan(channel * padded[0] * padded[1]);
    // The product stays a float, since a mean of 0.3 must give the tie that it gives in timm.
    const float border = normalised(recipe.fit == ImageFit::border ? std::nearbyint(255 * recipe.mean[channel]) : 0);
    for (std::int64_t row = 0; row < kept[0]; ++row) std::ranges::fill(plane.subspan(row * padded[1], kept[1]), border);
    const std::uint8_t* colour = picture.rgb.get() + (recipe.is_bgr ? Pixels::kChannels - 1 - channel : channel);
    for (std::int64_t a = 0; a < std::ssize(first.windows); ++a) {
      for (std::int64_t i = second.windows.front().first; i < second.windows.back().end(); ++i) {
        const std::uint8_t* line = colour + second.axis.offset(i);
        halfway[i] = first.windows[a].blend([&](auto j) { return line[first.axis.offset(j)]; });
      }
      for (std::int64_t b = 0; b < std::ssize(second.windows); ++b) {
        plane[first.result_offset(a) + second.result_offset(b)] =
            normalised(second.windows[b].blend([&](auto i) { return halfway[i]; }));
      }
    }
  }
  return result;
}

}  // namespace planish::io
