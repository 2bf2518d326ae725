// Which of Winograd's forms suit a convolution, and how each is blocked.
#pragma once

#include "compiler/kernels/conv/winograd_layer.h"
#include "compiler/kernels/gemm/tile_shape.h"

namespace planish::kernels {

struct WinogradPlan {
  TileShape tile;
  /// Filters are transformed into a buffer in L1, a row of planes at a time, which the ordinary microkernel then reads.
  /// Otherwise a transform at run time happens in registers.
  bool is_staged;
  std::int64_t tiles_per_block;
  /// Several threads may share out the panels of one block. That pays where the weights outgrow L2, so that blocks are
  /// large and few. Otherwise each thread takes whole blocks.
  bool shares_blocks;
  double cycles;
};

/// With a kernel as `tuned`, the tuner's settings for it override the tile and the block.
WinogradPlan make_plan(const WinogradLayer& layer, const KernelOptions& options, Kernel* tuned = nullptr);

}  // namespace planish::kernels
