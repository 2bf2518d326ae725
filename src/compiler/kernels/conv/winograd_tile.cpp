#include "compiler/kernels/conv/winograd_tile.h"

namespace planish::kernels {

using loop::PrimExpr;

TileShape WinogradTile::choose(const Target& target, const WinogradLayer& layer, const ProductSize& size) {
  const int side = layer.transform.inputs();
  // Besides the accumulators, registers hold three weights, two values made of them, and constants.
  constexpr int kOtherRegisters = 8;
  const int rows =
      static_cast<int>(std::min<std::int64_t>(size.rows, (target.vector_registers - kOtherRegisters) / side));
  const auto cycles_per_channel = [&](std::int64_t patches) {
    if (patches == 0) return 0.0;
    // The transform leaves the first and the last row as they are.
    const int inner = side - 2;
    const auto multiplies = static_cast<double>(patches * layer.transform.planes());
    const double arithmetic =
        (multiplies + (layer.run_time_axes == 2 ? 6 * inner : 0) + 1.5 * inner * side) / target.fma_per_cycle;
    const double loads = (multiplies + (layer.run_time_axes == 2 ? 9 : 3) * inner + 6) / target.loads_per_cycle;
    return std::max(arithmetic, loads) + 0.2 * loads;
  };
  const std::int64_t whole = size.rows / rows;
  const double cycles = static_cast<double>(whole) * cycles_per_channel(rows) + cycles_per_channel(size.rows % rows);
  return {rows, 1, cycles * static_cast<double>(size.depth * ceil_div(size.columns, target.float_lanes())),
          target.float_lanes()};
}

WinogradTile::WinogradTile(Kernel& kernel, const WinogradLayer& layer, int row,
                           const std::vector<Accumulator>& accumulators)
    : KernelWriter(kernel), layer_(layer), row_(row) {
  for (const Accumulator& accumulator : accumulators)
    accumulators_.emplace_back(accumulator,
                               builder_.mutable_variable(loop::literal({ElementType::f32, lanes_}, 0), "sum"));
}

void WinogradTile::accumulate(const Place& inputs, const Dim& channels, const Panel& weights,
                              const Lookahead& lookahead) {
  builder_.for_each("channel", channels, [&](const Dim& channel) {
    for (std::int64_t ahead = 0; ahead < lookahead.rate.constant(); ahead += kCacheLineBytes / 4)
      builder_.prefetch(loop::address(lookahead.pointer, channel * lookahead.rate + ahead),
                        kernel_.target().prefetches_into_l1);
    const WinogradTransform::Values factors = layer_.finish_weights(kernel_, weights, row_, channel, 0);
    for (const auto& [which, accumulator] : accumulators_) {
      const PrimExpr input = loop::splat(loop::load(inputs(which), channel), lanes_);
      builder_.assign(accumulator, loop::multiply_add(input, factors[which.column], accumulator));
    }
  });
}

void WinogradTile::write_to(const Place& accumulators) const {
  const bool adds = layer_.run_time_axes == 2;
  const PrimExpr lanes = loop::ramp(Dim(0), 1, lanes_);
  for (const auto& [which, accumulator] : accumulators_) {
    const double divisor = (adds ? layer_.transform.divisor(row_) : 1) * layer_.transform.divisor(which.column);
    const PrimExpr scale = loop::literal({ElementType::f32, lanes_}, 1 / divisor);
    const PrimExpr place = accumulators(which);
    builder_.store(place, lanes,
                   adds ? loop::multiply_add(accumulator, scale, loop::load(place, lanes)) : accumulator * scale);
  }
}

}  // namespace planish::kernels
