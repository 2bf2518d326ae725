// Patches overhang an image that they do not divide. Only a patch's first output needs the first point of an axis, and
// only its last output the last point. So where those outputs are outside, whole rows and columns of products can go:
// 16% of them in images of 7 or 14 pixels.
#pragma once

#include "compiler/kernels/conv/winograd_transform.h"

namespace planish::kernels {

class WinogradOverhang {
 public:
  /// Patches along one axis.
  struct Range {
    std::int64_t first;
    std::int64_t count;

    bool holds(std::int64_t patch) const { return first <= patch && patch < first + count; }
  };

  /// Nothing unless there are products to spare, in a single image of known size.
  static std::optional<WinogradOverhang> of(const graph::Node& conv, const WinogradTransform& transform);

  /// Axis 0 is the rows. The first patch starts so many outputs before the image.
  int shift(int axis) const { return slack_.at(axis) >= 2 ? 1 : 0; }
  std::int64_t patches(int axis) const { return patches_.at(axis); }
  Range needing(int axis, int point) const;

 private:
  int points_ = 0;
  std::array<std::int64_t, 2> patches_{};
  std::array<std::int64_t, 2> slack_{};  ///< Outputs beyond the image.
};

}  // namespace planish::kernels
