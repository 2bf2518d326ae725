#include "compiler/kernels/conv/winograd_plan.h"

#include "compiler/kernels/conv/winograd_tile.h"
#include "compiler/kernels/gemm/pairing.h"
#include "ir/graph/ops.h"

namespace planish::kernels {

namespace {

/// The register tile for staged weights. It is two vectors wide, so that a row of staged planes fits in L1 beside the
/// taps that it comes from. The cycles are for all planes.
TileShape staged_tile(const KernelOptions& options, const ProductSize& size, int planes) {
  constexpr int kVectors = 2;
  // The accumulators go to memory after each part of the channels.
  constexpr double kOverhead = 1.15;
  const Target& target = options.target;
  const int rows = static_cast<int>(std::clamp<std::int64_t>(size.rows, 1, 6));
  const double step = std::max<double>(rows * kVectors / static_cast<double>(target.fma_per_cycle), target.fma_latency);
  const std::int64_t steps = planes * size.depth * ceil_div(size.columns, kVectors * target.float_lanes());
  return {rows, kVectors, kOverhead * step * static_cast<double>(steps * size.rows) / rows,
          kVectors * options.packing_target().float_lanes()};
}

}  // namespace

WinogradPlan make_plan(const WinogradLayer& layer, const KernelOptions& options, Kernel* tuned) {
  const WinogradTransform& transform = layer.transform;
  const Target& target = options.target;

  const std::int64_t channels = layer.channels;
  const std::int64_t filters = layer.conv.inputs[1].dim(3).constant();
  const std::int64_t patches = layer.conv.graph->typical(product(layer.grid));
  const ProductSize size{patches, filters, layer.depth(), layer.format(),
                         !layer.takes_words && may_pair(layer.conv, options, channels)};
  const std::int64_t weight_bytes = layer.stored_numbers() * layer.depth() * filters * 4;

  const auto choose = [&]<class T>(Knob<T> knob, T usual, const std::vector<T>& others) {
    return tuned ? tuned->choose(knob, usual, others) : usual;
  };
  WinogradPlan plan{};
  // With 16 registers, a tile would hold the accumulators of only one patch, and transform the weights for that alone.
  plan.is_staged = layer.run_time_axes == 2 && options.packing_target().vector_registers < 32;
  if (plan.is_staged) {
    plan.tile = staged_tile(options, size, transform.planes());
  } else if (layer.run_time_axes > 0) {
    plan.tile = WinogradTile::choose(target, layer, size);
    plan.tile.panel = options.packing_target().float_lanes();
  } else {
    plan.tile = tuned ? tuned_tile(*tuned, size) : choose_tile(options, size);
  }
  plan.shares_blocks = choose(kSharesBlocksKnob, weight_bytes > 2 * target.l2_bytes, {false, true});
  const std::int64_t tiles = ceil_div(patches, plan.tile.rows);
  // A patch takes the room of its inputs or, if it has few channels, of its accumulators.
  const std::int64_t patch_bytes = transform.planes() * std::max<std::int64_t>(channels, plan.tile.panel) * 4;

  const std::int64_t budget =
      target.l2_bytes / 8 * choose(kEighthsOfL2Knob, plan.shares_blocks ? 8 : (plan.is_staged ? 4 : 2), {4, 2, 8, 1});
  std::int64_t most_patches = budget / patch_bytes;
  // Each block reads all the weights. Past a point, it is cheaper that each panel reads a large block from beyond L2.
  constexpr std::int64_t kFewestPatches = 24;
  constexpr std::int64_t kLargeBlock = 64;
  if (plan.shares_blocks && most_patches < std::min(kFewestPatches, patches)) most_patches = kLargeBlock;
  std::int64_t blocks = ceil_div(tiles, std::max<std::int64_t>(most_patches / plan.tile.rows, 1));
  // Most machines have an even number of threads.
  if (plan.shares_blocks && patches >= round_up(blocks, 2) * kFewestPatches) blocks = round_up(blocks, 2);
  plan.tiles_per_block = ceil_div(tiles, blocks);

  constexpr double kTransformCyclesPerVector = 3;
  const std::int64_t vectors = patches * transform.planes() *
                               (ceil_div(channels, target.float_lanes()) + ceil_div(filters, target.float_lanes()));
  // Each block stores a vector of staged weights in a cycle.
  const std::int64_t staging =
      plan.is_staged ? blocks * transform.planes() * channels * ceil_div(filters, target.float_lanes()) : 0;
  // The figures for plain tiles on other CPUs were fitted with an overhang's savings in them.
  const bool counts_overhang = blocks == 1 && (target.pairing || layer.takes_words);
  const std::optional<WinogradOverhang> overhang = counts_overhang ? WinogradOverhang::of(layer) : std::nullopt;
  // A tile's cycles assume an instruction for two products of words that is as fast as one of f32.
  constexpr double kCyclesToRoundVector = 2.5;
  const double tile_cycles =
      layer.takes_words
          ? plan.tile.cycles * 2 / target.fastest_instruction(ElementType::i16).speed +
                kCyclesToRoundVector * static_cast<double>(patches * ceil_div(channels, target.float_lanes()))
          : plan.tile.cycles;
  const double products =
      tile_cycles * (layer.run_time_axes > 0 ? 1 : transform.planes()) * (overhang ? overhang->share_needed() : 1) +
      static_cast<double>(staging);
  const double streaming = static_cast<double>(weight_bytes) / target.memory_bytes_per_cycle;
  // Cores share the memory's bandwidth, and waiting for it never overlaps arithmetic perfectly.
  constexpr double kCrowding = 1.6;
  constexpr double kExposed = 0.25;
  const auto [shorter, longer] = std::minmax({products, kCrowding * streaming});
  plan.cycles = longer + kExposed * shorter + kTransformCyclesPerVector * static_cast<double>(vectors);
  return plan;
}

std::vector<WinogradForm> winograd_forms(const graph::Node& conv, const KernelOptions& options, bool allows_words) {
  const graph::Window& window = conv.get(graph::kWindowAttr);
  const graph::Value weights = conv.inputs[1];
  // The CPUs of a library share their packed weights, so the newest decides for all.
  const KernelOptions newest = options.for_newest();
  const Target& target = newest.target;
  if (options.exact || options.level < 3 || weights.stage() == graph::ValueStage::run ||
      weights.dtype() != ElementType::f32)
    return {};
  const bool is_strided =
      window.strides == Extents{2, 2} && window.kernel == Extents{3, 3} && window.dilations == Extents{1, 1};
  if (window.rank() != 2 || (window.strides != Extents{1, 1} && !is_strided) || window.kernel[0] != window.kernel[1] ||
      conv.get(ops::kGroupsAttr) != 1)
    return {};
  if (weights.dim(2).constant() < target.float_lanes() / (window.kernel[0] == 3 ? 1 : 2)) return {};
  std::vector<WinogradForm> possible;
  if (window.kernel[0] == 3) possible = {{2}, {4}, {4, 2}, {4, 1}};
  if (window.kernel[0] == 4) possible = {{3}};
  if (window.kernel[0] == 5 || is_strided) possible = {{2}};
  if (allows_words && target.multiplies_words() && weights.dim(2) % 2 == 0 && window.kernel[0] == 3) {
    possible.push_back({.patch_size = 2, .takes_words = true});
    if (!is_strided) possible.push_back({.patch_size = 4, .takes_words = true});
  }
  // A CPU with few registers would transform the taps again for each patch.
  const bool may_keep_taps = target.oldest().vector_registers == target.vector_registers;
  std::vector<WinogradForm> forms;
  for (WinogradForm form : possible) {
    if ((form.run_time_axes > 0 && !may_keep_taps) || (form.run_time_axes < 2 && options.small)) continue;
    form.cycles = make_plan({conv, form}, newest).cycles;
    forms.insert(std::ranges::upper_bound(forms, form.cycles, {}, &WinogradForm::cycles), form);
  }
  return forms;
}

}  // namespace planish::kernels
