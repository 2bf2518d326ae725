// The middle of Winograd's algorithm: each plane of a block's transformed inputs times a panel of its weights.
#pragma once

#include "compiler/kernels/conv/winograd_plan.h"
#include "compiler/kernels/conv/winograd_tile.h"
#include "compiler/kernels/gemm/panels.h"

namespace planish::kernels {

class WinogradProducts : KernelWriter {
 public:
  struct PatchBlock {
    Dim number;
    Dim patches;
    loop::PrimExpr planes;
  };

  WinogradProducts(Kernel& kernel, const WinogradLayer& layer, const WinogradPlan& plan, const Panels& panels);

  std::int64_t patches_per_block() const { return block_; }
  std::int64_t input_floats() const;
  /// The floats of scratch memory for the accumulators, and for the staged weights that lie after them.
  std::int64_t accumulator_floats() const;
  /// Inputs are [plane, patch, channel], or [part, patch, plane, channel of the part]: the order that they are read in.
  Dim input_position(const Dim& patch, const Dim& plane, const Dim& channel) const;
  /// Accumulators are [patch, plane, filter of the panel].
  Dim accumulator_position(const Dim& patch, const Dim& plane) const {
    return (patch * transform_.planes() + plane) * panels_.width();
  }
  /// The factor for a plane's inputs. Staged weights are not divided by their divisors, since scaling the inputs costs
  /// less.
  double input_scale(int row, int column) const {
    return plan_.is_staged ? 1 / (transform_.divisor(row) * transform_.divisor(column)) : 1;
  }
  /// How many outputs of the first patch lie before the image.
  int shift(int axis) const { return overhang_ ? overhang_->shift(axis) : 0; }

  /// The planes that need `prepare` once a block's inputs are transformed: all if the tile is paired or takes words, or
  /// else none.
  std::int64_t planes_to_prepare() const {
    return plan_.tile.is_paired || layer_.takes_words ? transform_.planes() : 0;
  }
  void prepare(const PatchBlock& block, const Dim& plane) const;

  /// Gives what to prefetch during the tile that starts at `patch`, in the plane at `row` and `column`.
  using TileFootprints = std::function<std::vector<Footprint>(const Dim& patch, const Dim& row, const Dim& column)>;

  /// Accumulators that no output inside the image needs may be left undefined.
  void multiply(const PatchBlock& block, const Panel& panel, const Dim& first_filter,
                const loop::PrimExpr& accumulators, const TileFootprints& footprints) const;

 private:
  struct Operands {
    const PatchBlock& block;
    Panel weights;
    loop::PrimExpr accumulators;
    Dim first_filter = 0;  ///< Only tiles that are paired or take words need it.
    TileFootprints footprints = {};
  };
  /// Emits one tile of a plane, given its number, the plane's count of tiles, and the patch for each of its rows.
  using PlaneTile = std::function<void(const Dim& number, std::int64_t tiles, const std::vector<Dim>& patches)>;
  /// Gives what a tile prefetches, from its number and the plane's count of tiles.
  using TileLookahead = std::function<Lookahead(const Dim& number, std::int64_t tiles)>;
  /// Gets the tile's number, its first patch in the block, and its height.
  using TileBody = std::function<void(const Dim&, const Dim&, int)>;

  /// The memory after a plane's patches, with what `prepare` notes about each.
  loop::PrimExpr notes(const PatchBlock& block, const Dim& plane) const;
  /// The scales of the words of a plane's weights, for a vector of filters.
  loop::PrimExpr word_scales(const Dim& plane, const Dim& filter) const;
  PairedProduct paired(const PatchBlock& block, const Dim& plane) const;
  void multiply_planes(const Operands& operands) const;
  void multiply_staged(const Operands& operands) const;
  void stage_row(const Panel& taps, const Dim& channels, int row, const loop::PrimExpr& stage) const;
  void clear_accumulators(const Operands& operands) const;
  void for_each_plane_tile(const PatchBlock& block, const Dim& row, const Dim& column, const PlaneTile& body) const;
  void multiply_plane(const Operands& operands, const Dim& row, const Dim& column, const Dim& first_channel,
                      const Dim& depth, const TileLookahead& lookahead) const;
  void multiply_from_1d(const Operands& operands, int row) const;
  void multiply_from_taps(const Operands& operands) const;

  std::vector<WinogradTile::Accumulator> accumulators_of_tile(int height) const;
  void accumulate_part(WinogradTile& tile, const Operands& operands, int row, const Dim& first, const Dim& part,
                       const Lookahead& lookahead) const;
  void write(const WinogradTile& tile, const loop::PrimExpr& accumulators, int row, const Dim& first) const;
  std::int64_t tiles_of_row(int row) const;
  void for_each_tile(const PatchBlock& block, int row, const TileBody& body) const;

  const WinogradLayer& layer_;
  const WinogradTransform& transform_;
  const WinogradPlan& plan_;
  const Panels& panels_;
  std::int64_t block_;  ///< Patches in a whole block.
  std::int64_t pitch_;  ///< Floats from one patch to the next in a plane.
  std::int64_t plane_;  ///< Floats from one plane to the next: its patches, any notes on them, and a cache line
                        ///< against set conflicts.
  std::optional<WinogradOverhang> overhang_;  ///< Only if one block holds the image.
  View word_factors_;                         ///< [plane, WordFactorLayout]
};

}  // namespace planish::kernels
