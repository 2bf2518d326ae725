#pragma once

#include <array>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace planish::io {

/// Pillow's filters, under the numbers that Pillow and transformers give them.
enum class Interpolation : std::uint8_t { nearest, lanczos, bilinear, bicubic, box, hamming };
inline constexpr auto kInterpolationNames =
    std::to_array<std::string_view>({"nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"});

/// How a picture's new size follows from its own.
enum class ImageFit : std::uint8_t {
  // timm's crop modes. Each resizes to the model's input size divided by `crop_fraction`, and then crops the middle.
  center,  ///< Keeps the proportions, and covers that size.
  squash,
  border,  ///< Keeps the proportions, lies within that size, and gets a border of the mean colour.

  // transformers' forms of `size`.
  unchanged,
  exact,
  shortest_edge,  ///< `size` holds the short side, and the most for the long side or 0.
  within,         ///< Keeps the proportions, and lies within `size`.
  least_change,   ///< Keeps the proportions, and meets the side of `size` that needs less scaling.
};
inline constexpr auto kFitNames = std::to_array<std::string_view>(
    {"center", "squash", "border", "unchanged", "exact", "shortest_edge", "within", "least_change"});

/// A height and a width.
using ImageSize = std::array<std::int64_t, 2>;
inline constexpr std::int64_t kLongestImageSide = 1 << 16;

/// How a model's training prepared its pictures. The defaults are the usual ones for ImageNet.
struct ImageRecipe {
  double crop_fraction = 0.875;  ///< The share of the resized picture that timm keeps, in (0, 1].
  Interpolation interpolation = Interpolation::bilinear;
  std::array<float, 3> mean = {0.485F, 0.456F, 0.406F};  ///< Of each channel, after `scale`.
  std::array<float, 3> std = {0.229F, 0.224F, 0.225F};
  double scale = 1.0 / 255;

  ImageFit fit = ImageFit::center;
  ImageSize size = {224, 224};  ///< For timm's modes, the crop of a model whose height and width are free.
  /// The resized sides become multiples of this: the next lower for `shortest_edge`, and otherwise the nearest.
  std::int64_t multiple = 1;
  ImageSize crop = {};    ///< Unless zero, what is kept of the middle. A smaller picture gets a black border.
  ImageSize padded = {};  ///< Unless zero, zeros below and to the right fill the result up to this.
  bool is_bgr = false;
  bool is_on_white = false;  ///< Transparent pixels show white. Otherwise alpha is dropped.

  bool crops_to_input() const { return fit <= ImageFit::border; }
  /// Throws UserError for a recipe that cannot be followed.
  void check() const;
};

/// The form in which a library carries a recipe. Reading throws UserError if the object is damaged.
nlohmann::json recipe_as_json(const ImageRecipe& recipe);
ImageRecipe recipe_from_json(const nlohmann::json& object);

}  // namespace planish::io
