#include "compiler/kernels/gemm/tile_shape.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "compiler/kernels/gemm/tile.h"

namespace planish::kernels {
namespace {

// Each row is a stream to prefetch and may need a register for its address; taller tiles mostly measure slower.
constexpr int kUsualMostRows = 8;
constexpr int kMostRows = 14;

/// The time of a paired tile's arithmetic over that of a plain one.
double share_after_pairing(const Target& target, int vectors) {
  const double share_paired = static_cast<double>(paired_vectors(vectors)) / vectors;
  return 1 - (1 - 1 / target.pairing.value().speed) * share_paired * 3 / 2;
}

double tile_cycles(const Target& target, const Multiplier& multiplier, const ProductSize& size, int rows, int vectors,
                   double right_bytes_per_cycle, bool is_paired) {
  if (rows == 0 || vectors == 0) return 0;
  // Each of these is for one dot group of the depth.
  const double arithmetic = multiplier.cost_of_rows(rows) * vectors / target.fma_per_cycle *
                            (is_paired ? share_after_pairing(target, vectors) : 1);
  const double loads = (static_cast<double>(rows) / size.format.interleave + vectors) / target.loads_per_cycle;
  const double streaming = vectors * target.vector_bytes / right_bytes_per_cycle;
  const double latency = static_cast<double>(target.fma_latency) / size.format.interleave;
  const double bound = std::max({arithmetic, loads, streaming, latency});
  // Loads and cache misses never overlap arithmetic perfectly, so among tiles with one bound the larger wins.
  constexpr double kExposed = 0.1;
  constexpr double kSetUpCycles = 15;
  return static_cast<double>(size.depth) * (bound + kExposed * (loads + streaming)) + rows * vectors + kSetUpCycles;
}

double product_cycles(const Target& target, const Multiplier& multiplier, const ProductSize& size, int rows,
                      int vectors, bool is_paired = false) {
  // A panel is read once for each tile of rows, from the nearest cache that holds it and its successor.
  const std::int64_t panel_bytes = size.depth * vectors * target.vector_bytes;
  double bandwidth = target.l3_bytes_per_cycle;
  const bool can_split = size.may_split && size.rows >= kFewestTilesToSplit * rows;
  if (3 * panel_bytes <= target.l2_bytes || can_split) bandwidth = target.vector_bytes / 2.0;
  const bool is_read_again = size.rows > rows;
  if (2 * panel_bytes <= target.l1_bytes && is_read_again) bandwidth = target.vector_bytes * target.loads_per_cycle;
  const auto panel_cycles = [&](int width) {
    const std::int64_t whole = size.rows / rows;
    return static_cast<double>(whole) * tile_cycles(target, multiplier, size, rows, width, bandwidth, is_paired) +
           tile_cycles(target, multiplier, size, static_cast<int>(size.rows % rows), width, bandwidth, is_paired);
  };
  const std::int64_t all_vectors = ceil_div(size.columns, target.float_lanes());
  const std::int64_t panels = all_vectors / vectors;
  return static_cast<double>(panels) * panel_cycles(vectors) + panel_cycles(static_cast<int>(all_vectors % vectors));
}

/// All pipes are full only in a tile that is three vectors wide. One of four leaves no plain panel of 16 columns.
std::vector<TileShape> paired_tiles(const Target& target, const ProductSize& size) {
  constexpr int kFewestRows = 5;
  constexpr std::int64_t kLeastDepth = 32;
  // The costs of preparing and of scaling back fit a trial on both cores, at depths from 64 to 512.
  constexpr double kCyclesPerRow = 25;
  constexpr double kCyclesPerVectorOfRow = 2.5;
  constexpr double kCyclesPerVectorOfResult = 1.5;
  // Some tiles turn out to be plain, and have paid for the preparation all the same.
  constexpr double kMargin = 1.04;
  if (!size.may_pair || size.depth < kLeastDepth) return {};
  const int lanes = target.float_lanes();
  const std::int64_t all_vectors = ceil_div(size.columns, lanes);
  const double for_each_row = kCyclesPerRow + kCyclesPerVectorOfRow * static_cast<double>(ceil_div(size.depth, lanes)) +
                              kCyclesPerVectorOfResult * static_cast<double>(all_vectors);
  const Multiplier multiplier(target, size.format);
  std::vector<TileShape> tiles;
  for (int vectors = 3; vectors <= std::min<std::int64_t>(4, all_vectors); ++vectors) {
    // Beside the accumulators lie two steps of the weights, two sums, and any broadcast numbers.
    const int other_registers = 2 * vectors + (target.pairing.value().broadcasts_from_memory ? 2 : 4);
    const std::int64_t most_rows =
        std::min<std::int64_t>(size.rows, (target.vector_registers - other_registers) / vectors);
    for (int rows = kFewestRows; rows <= most_rows; ++rows) {
      const double cycles =
          product_cycles(target, multiplier, size, rows, vectors, true) + for_each_row * static_cast<double>(size.rows);
      tiles.push_back({rows, vectors, kMargin * cycles, vectors * lanes, true});
    }
  }
  return tiles;
}

/// The fastest first, and among equals the narrowest.
std::vector<TileShape> ranked_tiles(const Target& target, const ProductSize& size, int most_rows) {
  constexpr int kMostVectors = 8;
  const Multiplier multiplier(target, size.format);
  const std::int64_t most_vectors = std::min<std::int64_t>(ceil_div(size.columns, target.float_lanes()), kMostVectors);
  std::vector<TileShape> tiles = paired_tiles(target, size);
  for (int vectors = 1; vectors <= most_vectors; ++vectors) {
    for (int rows = 1; rows <= std::min<std::int64_t>(size.rows, most_rows); ++rows) {
      if (multiplier.registers(rows, vectors) > target.vector_registers) break;
      tiles.push_back(
          {rows, vectors, product_cycles(target, multiplier, size, rows, vectors), vectors * target.float_lanes()});
    }
  }
  std::ranges::sort(tiles, {}, [](const TileShape& tile) { return std::tuple(tile.cycles, tile.vectors, tile.rows); });
  return tiles;
}

}  // namespace

TileShape choose_tile(const Target& target, const ProductSize& size) {
  return ranked_tiles(target, size, kUsualMostRows).at(0);
}

TileShape choose_tile(const KernelOptions& options, const ProductSize& size) {
  const TileShape packed = ranked_tiles(options.packing_target(), size, kUsualMostRows).at(0);
  if (!options.newest) return packed;
  const std::vector<TileShape> tiles = ranked_tiles(options.target, size, kUsualMostRows);
  TileShape own = *std::ranges::find_if(tiles, [&](const TileShape& tile) { return packed.panel % tile.panel == 0; });
  own.panel = packed.panel;
  return own;
}

TileShape tuned_tile(Kernel& kernel, const ProductSize& size) {
  constexpr double kHopeless = 1.3;
  constexpr int kMostOfOneWidth = 2;
  const TileShape usual = choose_tile(kernel.options(), size);
  if (kernel.options().newest) return usual;
  const std::vector<TileShape> tiles = ranked_tiles(kernel.target(), size, kMostRows);
  std::vector<TileShape> others;
  std::map<std::pair<int, bool>, int> of_width;
  for (const TileShape& tile : tiles) {
    // A plain tile is always tried too, since a busy sibling thread can take away what pairing gains.
    const bool has_hope =
        tile.cycles <= kHopeless * usual.cycles || (usual.is_paired && others.size() <= kMostOfOneWidth);
    if (has_hope && ++of_width[{tile.vectors, tile.is_paired}] <= kMostOfOneWidth) others.push_back(tile);
  }
  return kernel.choose(kTileKnob, usual, others);
}

}  // namespace planish::kernels
