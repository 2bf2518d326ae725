// Matmul and convolution as one tiled product. A convolution's patches are gathered as they are fetched.
#include <array>

#include "compiler/kernels/gpu/generators.h"
#include "compiler/kernels/gpu/tile.h"
#include "ir/graph/stored_weights.h"
#include "ir/loop/convert.h"

namespace planish::kernels::gpu {
namespace {

using graph::Node;
using graph::Value;

/// `groups` independent matrix products.
struct GpuProduct {
  ElementType dtype;
  Dim groups;
  Dim rows;
  Dim columns;
  Dim depth;
  std::function<std::pair<TileOperand, TileOperand>(const Dim& group)> operands;
  std::function<Shape(const Dim& group, const Dim& row, const Dim& column)> result_index;
};

Shape joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

GpuProduct describe_matmul(Kernel& kernel, const Node& node) {
  const Value left = node.inputs[0];
  const bool is_stored = ops::reads_stored_weights(node);
  const Value right = is_stored ? stored_matrix(kernel) : node.inputs[1];
  const Shape& shape = node.types[0].shape;
  // If one matrix serves the whole batch, the batch is just more rows.
  const bool is_shared = product(right.shape(), 0, right.rank() - 2) == 1;
  const Shape group_axes(shape.begin(), is_shared ? shape.begin() : shape.end() - 2);
  const Shape row_axes(shape.begin() + std::ssize(group_axes), shape.end() - 1);
  const auto operands = [=, &kernel](const Dim& group) {
    const Shape batch = split_number(kernel.builder(), group, group_axes);
    const TileOperand rows{
        product(row_axes), is_contiguous(kernel, left, -1),
        [=](const Dim& row) { return joined(batch, unflatten(row, row_axes)); },
        [=](Evaluator& evaluator, const Shape& row, const Dim& k) { return evaluator.read(left, joined(row, {k})); }};
    return std::pair(rows,
                     operand_of(kernel, right, is_shared ? Shape(right.rank() - 2, 0) : batch, is_stored ? -1 : -2));
  };
  return {left.dtype(),
          product(group_axes),
          product(row_axes),
          shape.back(),
          left.dim(-1),
          operands,
          [=](const Dim& group, const Dim& row, const Dim& column) {
            return joined(joined(unflatten(group, group_axes), unflatten(row, row_axes)), {column});
          }};
}

GpuProduct describe_conv(Kernel& kernel, const Node& node) {
  const Value x = node.inputs[0];
  const Value weights = node.inputs[1];
  const auto& window = node.get(graph::kWindowAttr);
  const Dim groups = node.get(ops::kGroupsAttr);
  const Shape pixels(node.types[0].shape.begin(), node.types[0].shape.end() - 1);
  const Shape taps(weights.shape().begin(), weights.shape().end() - 1);
  const Dim filters = weights.dim(-1) / groups;
  const auto operands = [=, &kernel](const Dim& group) {
    const TileOperand patches{product(pixels), is_contiguous(kernel, x, -1),
                              [=, &kernel](const Dim& row) {
                                Shape pixel = unflatten(row, pixels);
                                for (Dim& position : pixel) position = kernel.builder().let_index(position);
                                return pixel;
                              },
                              [=](Evaluator& evaluator, const Shape& pixel, const Dim& k) {
                                const Shape tap = unflatten(k, taps);
                                return evaluator.read_or(
                                    x, window.source(joined(pixel, {group * taps.back() + tap.back()}), tap),
                                    loop::literal({x.dtype()}, 0));
                              }};
    const TileOperand columns{filters, !is_contiguous(kernel, weights, -1),
                              [=](const Dim& column) { return Shape{group * filters + column}; },
                              [=](Evaluator& evaluator, const Shape& filter, const Dim& k) {
                                return evaluator.read(weights, joined(unflatten(k, taps), filter));
                              }};
    return std::pair(patches, columns);
  };
  return {x.dtype(),
          groups,
          product(pixels),
          filters,
          product(taps),
          operands,
          [=](const Dim& group, const Dim& row, const Dim& column) {
            return joined(unflatten(row, pixels), {group * filters + column});
          }};
}

constexpr auto kTilings = std::to_array<Tiling>({
    {128, 64, 16, 8, 4},
    {64, 64, 16, 4, 4},
    {32, 64, 16, 2, 4},
    {64, 32, 16, 4, 2},
    {64, 16, 16, 4, 1},
    {16, 16, 16, 1, 1},
    {4, 64, 32, 1, 1},
    {128, 64, 32, 32, 32, true},
    {64, 64, 32, 32, 16, true},
    {16, 64, 32, 16, 8, true},
});

Dim count_tiles(const GpuProduct& of, const Dim& rows, const Tiling& tiling) {
  return of.groups * ceil_div(rows, tiling.rows) * ceil_div(of.columns, tiling.columns);
}

/// Into how many parts to split K (split-K). That is more than one only if the tiles are too few to fill the GPU.
Dim count_parts(const Gpu& gpu, const Dim& tiles, const Dim& depth, const Tiling& tiling) {
  constexpr int kFewestChunks = 4;
  return max(min(2 * gpu.units / max(tiles, 1), depth / (kFewestChunks * tiling.depth)), 1);
}

/// Assumes that one unit does 128 multiply-adds in a cycle, or 1024 on tensor cores, and reads 32 words of shared
/// memory.
double estimate_cycles(const Kernel& kernel, const GpuProduct& of, const Tiling& tiling) {
  constexpr double kLatency = 600;
  constexpr double kLaunch = 3000;
  constexpr double kCyclesAPartialSum = 0.5;
  constexpr double kInstructionsAFetch = 12;
  const Gpu& gpu = kernel.target().gpu;
  const std::int64_t tiles = kernel.typical(count_tiles(of, kernel.plentiful(of.rows), tiling));
  const std::int64_t depth = kernel.typical(of.depth);
  const std::int64_t parts = count_parts(gpu, tiles, depth, tiling).constant();
  const double volume = tiling.rows * tiling.columns * tiling.depth;
  const double reads = volume / tiling.own_rows + volume / tiling.own_columns;
  const double work = std::max(volume / (tiling.on_tensor_cores ? 1024 : 128), reads / 64) +
                      (tiling.rows + tiling.columns) * tiling.depth * kInstructionsAFetch / 128;
  const double step = std::max(work * static_cast<double>(ceil_div(tiles * parts, gpu.units)), kLatency);
  const double partial_sums = static_cast<double>(tiles * parts) * tiling.rows * tiling.columns / gpu.units;
  return step * static_cast<double>(ceil_div(depth, parts * tiling.depth)) +
         (parts > 1 ? kLaunch + partial_sums * kCyclesAPartialSum : 0);
}

Tiling choose_tiling(const Kernel& kernel, const GpuProduct& of) {
  const bool on_tensor_cores = is_half(of.dtype) && kernel.target().gpu.has_tensor_cores();
  return std::ranges::min(kTilings, {}, [&](const Tiling& tiling) {
    return std::pair(tiling.on_tensor_cores != on_tensor_cores, estimate_cycles(kernel, of, tiling));
  });
}

}  // namespace

bool is_tiled(const Node& node, const KernelOptions& options) {
  if (!options.target.has_gpu() || options.level < 2 || (node.op != &ops::kMatmul && node.op != &ops::kConv))
    return false;
  if (std::ranges::any_of(node.inputs, [](Value input) { return product(input.shape()) == 0; })) return false;
  return node.op == &ops::kMatmul || !ops::is_depthwise(node);
}

std::string generate_product(Kernel& kernel) {
  loop::Builder& builder = kernel.builder();
  const Node& node = *kernel.anchor();
  const GpuProduct of = node.op == &ops::kMatmul ? describe_matmul(kernel, node) : describe_conv(kernel, node);
  const Tiling tiling = choose_tiling(kernel, of);
  const Dim wanted = count_parts(kernel.target().gpu, count_tiles(of, of.rows, tiling), of.depth, tiling);
  const bool is_split = kernel.typical(wanted) > 1;
  const PartialResults parts(kernel, is_split ? wanted : 1, accumulator_type(of.dtype));

  Shape grid{is_split ? wanted : 1, of.groups, ceil_div(of.rows, tiling.rows), ceil_div(of.columns, tiling.columns)};
  // The runtime refuses a larger grid anyway, and the bound lets a block compute its position in 32 bits.
  for (Dim& extent : grid) extent = builder.let_index(min(extent, INT32_MAX - 1), "blocks");
  const Dim steps = ceil_div(of.depth, tiling.depth);
  const Dim steps_each = builder.let_index(ceil_div(steps, grid[0]), "steps");
  builder.launch(product(grid), kBlockThreads, [&](const Dim& block, const Dim& thread) {
    const Shape place = split_block(builder, block, grid);
    const auto [left, right] = of.operands(place[1]);
    const BlockTile tile{tiling,
                         of.dtype,
                         of.depth,
                         left,
                         right,
                         place[2] * tiling.rows,
                         place[3] * tiling.columns,
                         place[0] * steps_each,
                         builder.let_index(min((place[0] + 1) * steps_each, steps), "end")};
    multiply(kernel, thread, tile, [&](const Dim& row, const Dim& column, const loop::PrimExpr& sum) {
      parts.deliver(place[0], of.result_index(place[1], row, column), sum);
    });
  });
  parts.combine(graph::Reduction::sum);
  return is_split ? fmt::format("{}, depth in {} parts", tiling.str(), kernel.typical(wanted)) : tiling.str();
}

}  // namespace planish::kernels::gpu
