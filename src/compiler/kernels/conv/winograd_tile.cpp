#include "compiler/kernels/conv/winograd_tile.h"

namespace planish::kernels {

using loop::Expr;

TileShape WinogradTile::choose(const Target& target, const WinogradTransform& transform, int late_axes,
                               const ProductSize& size) {
  const int side = transform.inputs();
  // Beside the sums there are three weights, two values made of them, and constants.
  constexpr int kOtherRegisters = 8;
  const int rows =
      static_cast<int>(std::min<std::int64_t>(size.rows, (target.vector_registers - kOtherRegisters) / side));
  const auto cycles_per_channel = [&](std::int64_t patches) {
    if (patches == 0) return 0.0;
    // The first row and the last are taps as they stand.
    const int inner = side - 2;
    const auto products = static_cast<double>(patches * transform.planes());
    const double arithmetic = (products + (late_axes == 2 ? 6 * inner : 0) + 1.5 * inner * side) / target.fma_per_cycle;
    const double loads = (products + (late_axes == 2 ? 9 : 3) * inner + 6) / target.loads_per_cycle;
    return std::max(arithmetic, loads) + 0.2 * loads;
  };
  const std::int64_t whole = size.rows / rows;
  const double cycles = static_cast<double>(whole) * cycles_per_channel(rows) + cycles_per_channel(size.rows % rows);
  return {rows, 1, cycles * static_cast<double>(size.depth * ceil_div(size.columns, target.float_lanes())),
          target.float_lanes()};
}

WinogradTile::WinogradTile(Kernel& kernel, const WinogradTransform& transform, int late_axes, int row,
                           const std::vector<Sum>& sums)
    : builder_(kernel.builder()),
      transform_(transform),
      lanes_(kernel.lanes()),
      prefetches_into_l1_(kernel.target().prefetches_into_l1),
      late_axes_(late_axes),
      row_(row) {
  for (const Sum& sum : sums)
    sums_.emplace_back(sum, builder_.mutable_variable(loop::literal({DType::f32, lanes_}, 0), "sum"));
}

void WinogradTile::accumulate(const Place& inputs, const Dim& channels, const Panel& weights,
                              const Lookahead& lookahead) {
  const Expr mask = weights.padded ? Expr() : Lanes{lanes_, weights.columns}.mask();
  builder_.for_each("channel", channels, [&](const Dim& channel) {
    for (std::int64_t ahead = 0; ahead < lookahead.rate.constant(); ahead += kCacheLineBytes / 4)
      builder_.prefetch(loop::address(lookahead.pointer, channel * lookahead.rate + ahead), prefetches_into_l1_);
    const auto read = [&](int row, int column) {
      const Dim step = channel * (late_axes_ == 2 ? 9 : 3) + (3 * row + column);
      return builder_.let(loop::load(weights.pointer, loop::ramp(step * weights.pitch, 1, lanes_), mask));
    };
    const WinogradTransform::Values factors =
        transform_.weight_row(builder_, late_axes_ == 2 ? transform_.weight_line(builder_, row_, read)
                                                        : std::vector{read(0, 0), read(0, 1), read(0, 2)});
    for (const auto& [which, sum] : sums_) {
      const Expr input = loop::splat(loop::load(inputs(which), channel), lanes_);
      builder_.assign(sum, loop::multiply_add(input, factors[which.column], sum));
    }
  });
}

void WinogradTile::write_to(const Place& sums) const {
  const bool adds = late_axes_ == 2;
  const Expr lanes = loop::ramp(Dim(0), 1, lanes_);
  for (const auto& [which, sum] : sums_) {
    const double divisor = (adds ? transform_.divisor(row_) : 1) * transform_.divisor(which.column);
    const Expr scale = loop::literal({DType::f32, lanes_}, 1 / divisor);
    const Expr place = sums(which);
    builder_.store(place, lanes, adds ? loop::multiply_add(sum, scale, loop::load(place, lanes)) : sum * scale);
  }
}

}  // namespace planish::kernels
