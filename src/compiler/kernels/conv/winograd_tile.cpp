#include "compiler/kernels/conv/winograd_tile.h"

namespace planish::kernels {

using loop::PrimExpr;

TileShape WinogradTile::choose(const Target& target, const WinogradTransform& transform, int run_time_axes,
                               const ProductSize& size) {
  const int side = transform.inputs();
  // Besides the accumulators, registers hold three weights, two values made of them, and constants.
  constexpr int kOtherRegisters = 8;
  const int rows =
      static_cast<int>(std::min<std::int64_t>(size.rows, (target.vector_registers - kOtherRegisters) / side));
  const auto cycles_per_channel = [&](std::int64_t patches) {
    if (patches == 0) return 0.0;
    // The transform leaves the first and the last row as they are.
    const int inner = side - 2;
    const auto multiplies = static_cast<double>(patches * transform.planes());
    const double arithmetic =
        (multiplies + (run_time_axes == 2 ? 6 * inner : 0) + 1.5 * inner * side) / target.fma_per_cycle;
    const double loads = (multiplies + (run_time_axes == 2 ? 9 : 3) * inner + 6) / target.loads_per_cycle;
    return std::max(arithmetic, loads) + 0.2 * loads;
  };
  const std::int64_t whole = size.rows / rows;
  const double cycles = static_cast<double>(whole) * cycles_per_channel(rows) + cycles_per_channel(size.rows % rows);
  return {rows, 1, cycles * static_cast<double>(size.depth * ceil_div(size.columns, target.float_lanes())),
          target.float_lanes()};
}

WinogradTile::WinogradTile(Kernel& kernel, const WinogradTransform& transform, int run_time_axes, int row,
                           const std::vector<Accumulator>& accumulators)
    : builder_(kernel.builder()),
      transform_(transform),
      lanes_(kernel.lanes()),
      prefetches_into_l1_(kernel.target().prefetches_into_l1),
      run_time_axes_(run_time_axes),
      row_(row) {
  for (const Accumulator& accumulator : accumulators)
    accumulators_.emplace_back(accumulator,
                               builder_.mutable_variable(loop::literal({ElementType::f32, lanes_}, 0), "sum"));
}

void WinogradTile::accumulate(const Place& inputs, const Dim& channels, const Panel& weights,
                              const Lookahead& lookahead) {
  const PrimExpr mask = weights.padded ? PrimExpr() : Lanes{lanes_, weights.columns}.mask();
  builder_.for_each("channel", channels, [&](const Dim& channel) {
    for (std::int64_t ahead = 0; ahead < lookahead.rate.constant(); ahead += kCacheLineBytes / 4)
      builder_.prefetch(loop::address(lookahead.pointer, channel * lookahead.rate + ahead), prefetches_into_l1_);
    const auto read = [&](int row, int column) {
      const Dim panel_row = channel * (run_time_axes_ == 2 ? 9 : 3) + (3 * row + column);
      return builder_.let(loop::load(weights.pointer, loop::ramp(panel_row * weights.pitch, 1, lanes_), mask));
    };
    const WinogradTransform::Values factors =
        transform_.weight_row(builder_, run_time_axes_ == 2 ? transform_.weight_row_1d(builder_, row_, read)
                                                            : std::vector{read(0, 0), read(0, 1), read(0, 2)});
    for (const auto& [which, accumulator] : accumulators_) {
      const PrimExpr input = loop::splat(loop::load(inputs(which), channel), lanes_);
      builder_.assign(accumulator, loop::multiply_add(input, factors[which.column], accumulator));
    }
  });
}

void WinogradTile::write_to(const Place& accumulators) const {
  const bool adds = run_time_axes_ == 2;
  const PrimExpr lanes = loop::ramp(Dim(0), 1, lanes_);
  for (const auto& [which, accumulator] : accumulators_) {
    const double divisor = (adds ? transform_.divisor(row_) : 1) * transform_.divisor(which.column);
    const PrimExpr scale = loop::literal({ElementType::f32, lanes_}, 1 / divisor);
    const PrimExpr place = accumulators(which);
    builder_.store(place, lanes,
                   adds ? loop::multiply_add(accumulator, scale, loop::load(place, lanes)) : accumulator * scale);
  }
}

}  // namespace planish::kernels
