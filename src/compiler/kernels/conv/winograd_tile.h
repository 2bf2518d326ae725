// The microkernel for Winograd layers that would wait for memory. Transformed filters are up to four times as large as
// the model's. To save bandwidth, such layers store the 3x3 filter untransformed, or transformed along one axis only,
// and this microkernel finishes the transform in registers.
#pragma once

#include "compiler/kernels/conv/winograd_layer.h"
#include "compiler/kernels/gemm/tile_shape.h"

namespace planish::kernels {

/// The accumulators of one row of planes, for a few patches and one vector of filters.
class WinogradTile : KernelWriter {
 public:
  /// The channels to take at a time: their weights stay in L1 for every row and tile.
  static constexpr std::int64_t kChannels = 32;

  /// Chooses how many patches a tile takes, and estimates the cycles for all planes.
  static TileShape choose(const Target& target, const WinogradLayer& layer, const ProductSize& size);

  struct Accumulator {
    int patch;
    int column;
  };
  using Place = std::function<loop::PrimExpr(const Accumulator&)>;

  WinogradTile(Kernel& kernel, const WinogradLayer& layer, int row, const std::vector<Accumulator>& accumulators);

  /// `weights` starts at the first of the `channels`, and is as `WinogradLayer::finish_weights` takes it.
  void accumulate(const Place& inputs, const Dim& channels, const Panel& weights, const Lookahead& lookahead);
  /// Stores the accumulators. With untransformed filters the channels come in parts, so this adds to what is stored.
  void write_to(const Place& accumulators) const;

 private:
  const WinogradLayer& layer_;
  int row_;
  std::vector<std::pair<Accumulator, loop::PrimExpr>> accumulators_;
};

}  // namespace planish::kernels
