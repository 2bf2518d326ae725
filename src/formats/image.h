#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "base/tensor.h"

namespace planish::formats {

enum class Interpolation : std::uint8_t { bilinear, bicubic };

/// How a classifier's training prepared its pictures. The defaults are the usual ones for ImageNet.
struct ImageRecipe {
  double crop_fraction = 0.875;  ///< The share of the resized picture's short side that is kept, in (0, 1].
  Interpolation interpolation = Interpolation::bilinear;
  std::array<float, 3> mean = {0.485F, 0.456F, 0.406F};  ///< Of red, green and blue, scaled to [0, 1].
  std::array<float, 3> std = {0.229F, 0.224F, 0.225F};
};

/// Whether a file starting with `bytes` is a picture. True also for well-known kinds that load_image cannot decode,
/// so that the user gets its advice.
bool is_image(std::span<const std::byte> bytes);

/// Reads a JPEG, PNG, BMP or GIF file as f32[3,height,width]: turned upright, resized, cropped about its centre
/// and normalised, as timm does for evaluation. Grey becomes three equal channels, and alpha is dropped.
Tensor load_image(const std::string& path, std::int64_t height, std::int64_t width, const ImageRecipe& recipe = {});

}  // namespace planish::formats
