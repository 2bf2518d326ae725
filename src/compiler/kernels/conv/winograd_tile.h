// Winograd's products for layers that wait for memory. Transformed weights are up to four times as large, so here they
// are stored as the model has them, or transformed along one axis, and get the rest in registers on their way into the
// product.
#pragma once

#include "compiler/kernels/conv/winograd_transform.h"
#include "compiler/kernels/gemm/tile.h"
#include "compiler/kernels/gemm/tile_shape.h"

namespace planish::kernels {

/// The sums of one row of planes, for a few patches and one vector of filters.
class WinogradTile {
 public:
  /// The channels to take at a time: their weights stay in L1 for every row and tile.
  static constexpr std::int64_t kChannels = 32;
  /// The numbers that are stored for a channel of a filter.
  static std::int64_t stored(const WinogradTransform& transform, int late_axes) {
    return late_axes == 2 ? 9 : 3L * transform.inputs();
  }

  /// The height of a tile, and the cycles for all planes. Its rows are patches.
  static TileShape choose(const Target& target, const WinogradTransform& transform, int late_axes,
                          const ProductSize& size);

  struct Sum {
    int patch;
    int column;
  };
  using Place = std::function<loop::Expr(const Sum&)>;

  WinogradTile(Kernel& kernel, const WinogradTransform& transform, int late_axes, int row,
               const std::vector<Sum>& sums);

  /// `weights` has a step for each tap of each channel, or with one late axis, for each of this row's three numbers.
  void accumulate(const Place& inputs, const Dim& channels, const Panel& weights, const Lookahead& lookahead);
  /// From taps, the channels come in parts, so it adds to what is there.
  void write_to(const Place& sums) const;

 private:
  loop::Builder& builder_;
  const WinogradTransform& transform_;
  int lanes_;
  bool prefetches_into_l1_;
  int late_axes_;
  int row_;
  std::vector<std::pair<Sum, loop::Expr>> sums_;
};

}  // namespace planish::kernels
