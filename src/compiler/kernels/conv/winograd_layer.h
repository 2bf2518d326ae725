// A convolution as one of Winograd's forms sees it: the patches of its image, and the layout of its stored filters.
#pragma once

#include "compiler/kernels/conv/winograd_transform.h"
#include "compiler/kernels/gemm/tile.h"
#include "compiler/kernels/gemm/word_matrices.h"
#include "compiler/kernels/generators.h"
#include "ir/graph/window.h"

namespace planish::kernels {

struct WinogradLayer {
  WinogradLayer(const graph::Node& node, const WinogradForm& form);

  /// How many numbers are stored for one channel of one filter.
  std::int64_t stored_numbers() const;
  /// [stored_numbers * channels, filters], or in words half as many rows of dot groups.
  graph::Value stored_weights() const;
  /// For a layer that takes words, a matrix for each plane.
  WordWeights word_weights() const;
  ProductFormat format() const { return takes_words ? kWordFormat : ProductFormat(); }
  /// The depth of a plane's product, in dot groups.
  std::int64_t depth() const { return channels / format().dot_group(); }
  /// The row of f32 `stored_weights` that holds the number at `row` and `column` of a channel's filter.
  Dim stored_row(const Dim& row, const Dim& column, const Dim& channel) const;
  /// Finishes the transform at run time, and returns a `WinogradTransform::weight_row` for one channel and the vector
  /// of filters from `filter` on. If only one axis is left to transform, `weights` must start at that `row`.
  WinogradTransform::Values finish_weights(Kernel& kernel, const Panel& weights, int row, const Dim& channel,
                                           std::int64_t filter) const;

  const graph::Node& conv;
  const graph::Window& window;
  int run_time_axes;
  bool takes_words;
  WinogradTransform transform;
  std::int64_t channels;
  /// The patches along the batch, the height and the width. Under dilation d, the pixels of a patch are d apart, and d
  /// patches interleave on each axis.
  Shape grid;
};

/// The condition that the row and column of `index` lie in an `image` of [batch, height, width, channels].
loop::PrimExpr is_in_image(const Shape& index, graph::Value image);

/// Patches overhang an image whose size they do not divide. Along an axis, only a patch's first output needs the first
/// interpolation point, and only its last output needs the last. Where those outputs lie outside the image, whole rows
/// and columns of multiplications can be left out: 16% of them in images of 7 or 14 pixels.
class WinogradOverhang {
 public:
  /// Patches along one axis.
  struct PatchRange {
    std::int64_t first;
    std::int64_t count;

    bool holds(std::int64_t patch) const { return first <= patch && patch < first + count; }
  };

  /// Returns nothing unless the convolution is over a single image of a fixed size, which its patches overhang.
  static std::optional<WinogradOverhang> of(const WinogradLayer& layer);

  /// How many outputs before the image the first patch starts. Axis 0 is the height, and 1 the width.
  int shift(int axis) const { return slack_.at(axis) >= 2 ? 1 : 0; }
  std::int64_t patches(int axis) const { return patches_.at(axis); }
  /// The patches along `axis` that need the interpolation point number `point`.
  PatchRange needing(int axis, int point) const;
  /// The share of all the patches' multiplications that the image needs.
  double share_needed() const;

 private:
  int points_ = 0;
  std::array<std::int64_t, 2> patches_{};
  std::array<std::int64_t, 2> slack_{};  ///< Outputs beyond the image.
};

}  // namespace planish::kernels
