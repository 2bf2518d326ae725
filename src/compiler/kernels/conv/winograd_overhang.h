// Patches overhang an image whose size they do not divide. Along an axis, only a patch's first output needs the first
// interpolation point, and only its last output needs the last. Where those outputs lie outside the image, whole rows
// and columns of multiplications can be left out: 16% of them in images of 7 or 14 pixels.
#pragma once

#include "compiler/kernels/conv/winograd_transform.h"

namespace planish::kernels {

class WinogradOverhang {
 public:
  /// Patches along one axis.
  struct PatchRange {
    std::int64_t first;
    std::int64_t count;

    bool holds(std::int64_t patch) const { return first <= patch && patch < first + count; }
  };

  /// Returns nothing unless the convolution is over a single image of a fixed size, which its patches overhang.
  static std::optional<WinogradOverhang> of(const graph::Node& conv, const WinogradTransform& transform);

  /// How many outputs before the image the first patch starts. Axis 0 is the height, and 1 the width.
  int shift(int axis) const { return slack_.at(axis) >= 2 ? 1 : 0; }
  std::int64_t patches(int axis) const { return patches_.at(axis); }
  /// The patches along `axis` that need the interpolation point number `point`.
  PatchRange needing(int axis, int point) const;

 private:
  int points_ = 0;
  std::array<std::int64_t, 2> patches_{};
  std::array<std::int64_t, 2> slack_{};  ///< Outputs beyond the image.
};

}  // namespace planish::kernels
