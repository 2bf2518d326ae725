#include "compiler/kernels/gpu/tiling.h"

#include <bit>
#include <numeric>

#include "compiler/kernels/gpu/instructions.h"
#include "compiler/kernels/gpu/threads.h"

namespace planish::kernels::gpu {
namespace {

using enum Tiling::Owner;

constexpr Knob<int> kBlockTileKnob{"block_tile"};
constexpr Knob<int> kStagesKnob{"stages"};
constexpr Knob<int> kHopperTileKnob{"hopper_tile"};
constexpr int kMostParts = 32;

int log2_of(int power) { return std::countr_zero(static_cast<unsigned>(power)); }

/// In decimal digits: the owner, the logarithms of the depth, of `down`, of `across` and of the own columns, and then
/// two for the own rows.
int code_of(const Tiling& tiling) {
  int code = static_cast<int>(tiling.owner) + 1;
  for (const int power : {tiling.depth, tiling.down, tiling.across, tiling.own_columns})
    code = 10 * code + log2_of(power);
  return 100 * code + tiling.own_rows;
}

/// Hopper's tensor cores still read the last chunk while a step begins.
int fewest_stages(const Tiling& tiling) { return tiling.owner == group ? 3 : 2; }

/// With the padding of either layout.
std::int64_t stage_bytes(const Tiling& tiling, ElementType operands) {
  const ElementType staged = staged_type(tiling, operands);
  const int padding = tiling.owner == group ? 0 : widest_run(staged);
  const auto elements = [&](int outer) { return outer * tiling.depth + padding * std::max(outer, tiling.depth); };
  if (tiling.owner != thread)
    return std::int64_t{elements(tiling.rows()) + elements(tiling.columns())} * size_of(staged);
  return std::int64_t{tiling.rows() * (tiling.depth + padding) + tiling.depth * (tiling.columns() + padding)} *
         size_of(staged);
}

std::vector<Tiling> tilings_of_threads(ElementType operands) {
  const ElementType staged = accumulator_type(operands);
  const int most_own = size_of(staged) > 4 ? 4 : 8;
  std::vector<Tiling> all;
  for (const int own_rows : {1, 2, 4, 6, 7, 8}) {
    for (const int own_columns : {4, 8}) {
      for (int down = 1; down <= 32; down *= 2) {
        for (int across = 2; across <= 16 && down * across <= kBlockThreads; across *= 2) {
          if (std::max(own_rows, own_columns) > most_own) continue;
          const int least = std::max(4 * kBlockThreads / (down * across), 16);
          for (int depth = least; depth <= std::min(2 * least, 256); depth *= 2)
            all.push_back({thread, own_rows, own_columns, down, across, depth});
        }
      }
    }
  }
  return all;
}

std::vector<Tiling> tilings_of_warps() {
  constexpr int kWarps = kBlockThreads / kWarpThreads;
  std::vector<Tiling> all;
  for (const auto& [own_rows, own_columns] : {std::pair(16, 16), {16, 32}, {32, 16}, {32, 32}, {64, 32}}) {
    for (int down = 1; down <= kWarps; down *= 2) {
      for (int across = 1; down * across <= kWarps; across *= 2) {
        const int least = std::max(16 * kWarps / (down * across), 32);
        for (const int depth : {least, 2 * least}) all.push_back({warp, own_rows, own_columns, down, across, depth});
      }
    }
  }
  return all;
}

std::vector<Tiling> tilings_of_groups() {
  return {{group, 64, 256, 2, 1, 64}, {group, 64, 128, 2, 1, 64}, {group, 64, 64, 2, 1, 64}};
}

/// Ranks tilings by the cycles that an H100 would take.
class TilingModel {
 public:
  TilingModel(const Kernel& kernel, const ProductSizes& sizes, std::int64_t rows)
      : gpu_(kernel.target().gpu),
        sizes_(sizes),
        groups_(kernel.typical(sizes.groups)),
        rows_(rows),
        columns_(kernel.typical(sizes.columns)),
        depth_(std::max<std::int64_t>(kernel.typical(sizes.depth), 1)) {}

  std::int64_t count_tiles(const Tiling& tiling) const {
    return std::max<std::int64_t>(groups_ * ceil_div(rows_, tiling.rows()) * ceil_div(columns_, tiling.columns()), 1);
  }

  double cycles(const Tiling& tiling, int parts) const {
    constexpr double kSecondLaunch = 3000;
    constexpr double kLatency = 900;
    // The rate of fetches and a barrier's cycles were fitted to the layers of ResNets, on an H100.
    const double bytes_from_l2 = tiling.owner == thread ? 30 : 40;
    const double barrier = tiling.owner == thread ? 150 : 60;
    const int bytes = size_of(sizes_.dtype);
    const auto waves = static_cast<double>(ceil_div(count_tiles(tiling) * parts, gpu_.units));
    const double area = tiling.rows() * tiling.columns();
    const double fetching = (tiling.rows() + tiling.columns()) * tiling.depth * bytes / bytes_from_l2;
    const double step = std::max(waves * (std::max(busy_cycles(tiling), fetching) + barrier),
                                 kLatency / (tiling.stages - fewest_stages(tiling) + 1) * std::ceil(waves / 2));
    const double draining = waves * (500 + area * (tiling.slices() / 12.0 + 0.15));
    const double combining = kSecondLaunch + static_cast<double>(groups_ * rows_ * columns_) * parts / gpu_.units / 4;
    return step * static_cast<double>(ceil_div(ceil_div(depth_, tiling.depth), parts)) + draining +
           (parts > 1 ? combining : 0);
  }

  double cycles(const TilePlan& plan) const {
    return plan.on_hopper ? cycles(*plan.on_hopper, 1)
                          : cycles(plan.tiling, plan.parts == 1 ? 1 : std::max(ranked_parts(plan.tiling)[0], 2));
  }

  /// The counts of parts that leave none empty, from the fastest on.
  std::vector<int> ranked_parts(const Tiling& tiling) const {
    const std::int64_t chunks = ceil_div(depth_, tiling.depth);
    std::vector<int> counts{1};
    for (int parts = 2; parts <= kMostParts && tiling.owner != group; ++parts) {
      if (ceil_div(chunks, ceil_div(chunks, parts)) == parts &&
          count_tiles(tiling) * parts <= std::int64_t{3} * gpu_.units)
        counts.push_back(parts);
    }
    std::ranges::sort(counts, {}, [&](int parts) { return std::pair(cycles(tiling, parts), parts); });
    return counts;
  }

  /// Gives each tiling its stages, drops those that do not fit, and puts the fastest first.
  std::vector<Tiling> ranked(const std::vector<Tiling>& tilings) const {
    std::vector<std::pair<double, Tiling>> costs;
    for (Tiling tiling : tilings) {
      const std::int64_t room = most_shared_bytes(gpu_, tiling) / stage_bytes(tiling, sizes_.dtype);
      tiling.stages = static_cast<int>(std::min<std::int64_t>(room, sizes_.are_copied ? 4 : fewest_stages(tiling)));
      if (count_tiles(tiling) > gpu_.units && fits_twice(tiling)) tiling.resident_blocks = 2;
      if (tiling.stages >= fewest_stages(tiling) && fits_registers(tiling))
        costs.emplace_back(cycles(tiling, ranked_parts(tiling)[0]), tiling);
    }
    std::ranges::sort(costs, {}, [](const auto& cost) { return std::pair(cost.first, code_of(cost.second)); });
    std::vector<Tiling> sorted;
    sorted.reserve(costs.size());
    for (const auto& cost : costs) sorted.push_back(cost.second);
    return sorted;
  }

 private:
  /// The fetches that each thread makes for a chunk.
  std::int64_t count_fetches(const Tiling& tiling) const {
    const auto count = [&](int outers, const OperandRuns& runs) {
      const int run = runs.in_tile(outers, staged_type(tiling, sizes_.dtype));
      return ceil_div(std::int64_t{outers} * tiling.depth / run, kBlockThreads);
    };
    return count(tiling.rows(), sizes_.left) + count(tiling.columns(), sizes_.right);
  }

  /// Each fetch keeps its index, and perhaps its numbers, in registers.
  bool fits_registers(const Tiling& tiling) const {
    constexpr int kMostFetches = 16;
    return count_fetches(tiling) <= kMostFetches;
  }

  /// True if a thread needs no more than 128 registers. It holds more of its operands without tensor cores.
  bool fits_twice(const Tiling& tiling) const {
    const int sums = tiling.own_rows * tiling.own_columns / tiling.owner_threads();
    const int most_sums = tiling.owner == warp && sizes_.are_copied ? 64 : 32;
    return tiling.owner != group && size_of(sizes_.dtype) <= 4 && sums <= most_sums && count_fetches(tiling) <= 4;
  }

  /// For one chunk of one block: the most of the instructions' issue, the tensor cores and shared memory.
  double busy_cycles(const Tiling& tiling) const {
    constexpr double kInstructionsAFetch = 10;
    constexpr double kLanes = 128;
    const double volume = tiling.rows() * tiling.columns() * tiling.depth;
    const double fetching = static_cast<double>(count_fetches(tiling)) * kInstructionsAFetch * kBlockThreads / kLanes;
    const double reads = volume / tiling.own_rows + volume / tiling.own_columns;
    if (tiling.owner == thread) return std::max((volume + reads / 4) / kLanes + fetching, reads / 40);
    const double multiplying = volume / kLanes / gpu_.tensor_instruction(sizes_.dtype, tiling.owner == group)->speed;
    return std::max(multiplying, reads / 64) + (tiling.owner == warp ? fetching : 0);
  }

  const Gpu& gpu_;
  const ProductSizes& sizes_;
  std::int64_t groups_;
  std::int64_t rows_;
  std::int64_t columns_;
  std::int64_t depth_;
};

/// Picks one of a knob's values, of which the first is the model's choice.
using Chooser = std::function<int(Knob<int>, const std::vector<int>&)>;

std::vector<int> codes_of(const std::vector<Tiling>& ranked) {
  constexpr std::size_t kMostCandidates = 24;
  std::vector<int> codes(std::min(ranked.size(), kMostCandidates));
  for (std::size_t i = 0; i < codes.size(); ++i) codes[i] = code_of(ranked[i]);
  return codes;
}

TilePlan plan_for(const Gpu& gpu, const ProductSizes& sizes, const TilingModel& model, const Chooser& choose) {
  constexpr std::size_t kMostCounts = 4;
  std::vector<Tiling> ranked;
  if (gpu.tensor_instruction(sizes.dtype)) ranked = model.ranked(tilings_of_warps());
  if (ranked.empty()) ranked = model.ranked(tilings_of_threads(sizes.dtype));
  TilePlan plan{*std::ranges::find(ranked, choose(kBlockTileKnob, codes_of(ranked)), code_of)};

  std::vector<int> stages;
  for (int count = plan.tiling.stages; count >= 2; --count) stages.push_back(count);
  plan.tiling.stages = choose(kStagesKnob, stages);

  std::vector<int> counts = model.ranked_parts(plan.tiling);
  counts.resize(std::min(counts.size(), kMostCounts));
  const int parts = choose(kSplitKKnob, counts);
  // Larger sizes than those that were planned for need fewer parts.
  const Dim blocks = model.count_tiles(plan.tiling) * parts;
  plan.parts = parts == 1 ? Dim(1) : max(min(blocks / max(sizes.count_tiles(plan.tiling), 1), parts), 1);

  if (!gpu.tensor_instruction(sizes.dtype, true)) return plan;
  const std::vector<Tiling> groups = model.ranked(tilings_of_groups());
  if (groups.empty()) return plan;
  std::vector<int> codes = codes_of(groups);
  codes.insert(model.cycles(groups[0], 1) < model.cycles(plan.tiling, parts) ? codes.end() : codes.begin(), 0);
  if (const int code = choose(kHopperTileKnob, codes)) plan.on_hopper = *std::ranges::find(groups, code, code_of);
  return plan;
}

}  // namespace

int Tiling::owner_threads() const { return owner == thread ? 1 : owner == warp ? kWarpThreads : 4 * kWarpThreads; }
int Tiling::slices() const { return kBlockThreads / (owner_threads() * down * across); }

std::string Tiling::str() const {
  const std::string_view name = owner == thread ? "tiles" : owner == warp ? "tensor cores" : "Hopper's tensor cores";
  return fmt::format("{} {}x{}x{}{}", name, rows(), columns(), depth,
                     slices() > 1 ? fmt::format(" in {} slices", slices()) : "");
}

int OperandRuns::in_tile(int outers, ElementType staged) const {
  const int run = std::min(longest, widest_run(staged));
  return along_depth ? run : std::gcd(run, outers);
}

ElementType staged_type(const Tiling& tiling, ElementType operands) {
  return tiling.owner == thread ? accumulator_type(operands) : operands;
}

int widest_run(ElementType staged) { return is_half(staged) ? 8 : size_of(staged) > 4 ? 2 : 4; }

std::int64_t most_shared_bytes(const Gpu& gpu, const Tiling& tiling) {
  return tiling.owner == group ? kHopperSharedBytes : gpu.shared_bytes;
}

std::vector<TilePlan> plan_tiles(Kernel& kernel, const ProductSizes& sizes) {
  constexpr int kManyTimes = 32;
  constexpr double kWorthwhile = 1.25;
  const Gpu& gpu = kernel.target().gpu;
  const auto model_for = [&](std::int64_t rows) { return TilingModel(kernel, sizes, rows); };
  const std::int64_t usual = kernel.plentiful(sizes.rows);
  TilePlan few = plan_for(gpu, sizes, model_for(usual), [&](Knob<int> knob, const std::vector<int>& values) {
    return kernel.choose(knob, values.at(0), values);
  });
  if (sizes.rows.is_constant()) return {few};

  TilePlan many = plan_for(gpu, sizes, model_for(kManyTimes * usual),
                           [](Knob<int> /*knob*/, const std::vector<int>& values) { return values.at(0); });
  const auto gain = [&](std::int64_t rows) { return model_for(rows).cycles(few) / model_for(rows).cycles(many); };
  if (gain(kManyTimes * usual) < kWorthwhile) return {few};
  std::int64_t most = usual;
  while (gain(2 * most) < 1 && 2 * most < kManyTimes * usual) most *= 2;
  few.applies = Condition::at_most(sizes.rows, most + most / 2);
  many.applies = !few.applies;
  return {few, many};
}

}  // namespace planish::kernels::gpu
