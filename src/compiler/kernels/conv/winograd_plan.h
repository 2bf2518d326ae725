// Which of Winograd's forms suit a convolution, and how each is blocked.
#pragma once

#include "compiler/kernels/conv/winograd_transform.h"
#include "compiler/kernels/gemm/tile_shape.h"
#include "compiler/kernels/generators.h"

namespace planish::kernels {

struct WinogradPlan {
  TileShape tile;
  /// Taps are transformed into L1, a row of planes at a time, for ordinary tiles. Otherwise that happens in registers.
  bool is_staged;
  std::int64_t tiles_per_block;
  /// The weights outgrow L2, so blocks are large and few, and threads may share out the panels of one.
  /// Otherwise each takes whole blocks.
  bool shares_blocks;
  double cycles;
};

/// `tuned`, if there is one, has a say in the tile and the block.
WinogradPlan make_plan(const graph::Node& conv, const Options& options, const WinogradForm& form,
                       Kernel* tuned = nullptr);

inline const graph::Window& window_of(const graph::Node& conv) { return conv.get(graph::kWindowAttr); }
WinogradTransform transform_for(const graph::Node& conv, const WinogradForm& form);
/// Under dilation d, the pixels of a patch are d apart, and d patches interleave on each axis.
Shape patch_grid(const graph::Node& conv, int size);

}  // namespace planish::kernels
