// Matmul and convolution as one tiled product. A convolution's patches are gathered as they are fetched.
#include "compiler/kernels/gpu/product.h"

#include <array>

#include "compiler/kernels/gpu/generators.h"
#include "compiler/kernels/gpu/tile.h"
#include "ir/graph/stored_weights.h"
#include "ir/loop/convert.h"

namespace planish::kernels::gpu {
namespace {

using graph::Node;
using graph::Value;

struct GpuProduct {
  ProductAxes axes;
  ElementType dtype;
  Dim depth;
  std::function<std::pair<TileOperand, TileOperand>(const Dim& group)> operands;
};

GpuProduct describe_computed(Kernel& kernel, const Node& node, const ComputedColumns& computed) {
  const ProductAxes axes(node);
  const Value left = node.inputs[0];
  const auto operands = [=, &kernel](const Dim& /*group*/) {
    const TileOperand rows{axes.rows(), true, [=](const Dim& row) { return unflatten(row, axes.row_axes); },
                           [=, &kernel](Evaluator& evaluator, const Shape& row, const Dim& k) {
                             return loop::convert(kernel.builder(), evaluator.read(left, joined(row, {k})),
                                                  computed.dtype);
                           }};
    const TileOperand columns{axes.columns, true, [](const Dim& column) { return Shape{column}; },
                              [=](Evaluator& evaluator, const Shape& column, const Dim& k) {
                                return computed.read(evaluator, column[0], k, 1);
                              }};
    return std::pair(rows, columns);
  };
  return {axes, computed.dtype, left.dim(-1), operands};
}

GpuProduct describe_matmul(Kernel& kernel, const Node& node) {
  const ProductAxes axes(node);
  const Value left = node.inputs[0];
  const Value right = node.inputs[1];
  const auto operands = [=, &kernel](const Dim& group) {
    const Shape batch = split_number(kernel.builder(), group, axes.batch_axes);
    const Shape matrix = batch.empty() ? Shape(right.rank() - 2, 0) : batch;
    const TileOperand rows{
        axes.rows(), is_contiguous(kernel, left, -1),
        [=](const Dim& row) { return joined(batch, unflatten(row, axes.row_axes)); },
        [=](Evaluator& evaluator, const Shape& row, const Dim& k) { return evaluator.read(left, joined(row, {k})); }};
    const TileOperand columns{axes.columns, is_contiguous(kernel, right, -2),
                              [](const Dim& column) { return Shape{column}; },
                              [=](Evaluator& evaluator, const Shape& column, const Dim& k) {
                                return evaluator.read(right, joined(matrix, {k, column[0]}));
                              }};
    return std::pair(rows, columns);
  };
  return {axes, left.dtype(), left.dim(-1), operands};
}

GpuProduct describe_conv(Kernel& kernel, const Node& node) {
  const ProductAxes axes(node);
  const Value x = node.inputs[0];
  const Value weights = node.inputs[1];
  const auto& window = node.get(graph::kWindowAttr);
  const Shape taps = leading_axes(weights.shape());
  const auto operands = [=, &kernel](const Dim& group) {
    const auto locate_pixel = [=, &kernel](const Dim& row) {
      Shape pixel = unflatten(row, axes.row_axes);
      for (Dim& position : pixel) position = kernel.builder().let_index(position);
      return pixel;
    };
    const auto read_patch = [=](Evaluator& evaluator, const Shape& pixel, const Dim& k) {
      const Shape tap = unflatten(k, taps);
      const Shape source = window.source(joined(pixel, {group * taps.back() + tap.back()}), tap);
      return evaluator.read_or(x, source, loop::literal({x.dtype()}, 0));
    };
    const TileOperand patches{axes.rows(), is_contiguous(kernel, x, -1), locate_pixel, read_patch};
    const TileOperand filters{axes.columns, !is_contiguous(kernel, weights, -1),
                              [=](const Dim& column) { return Shape{group * axes.columns + column}; },
                              [=](Evaluator& evaluator, const Shape& filter, const Dim& k) {
                                return evaluator.read(weights, joined(unflatten(k, taps), filter));
                              }};
    return std::pair(patches, filters);
  };
  return {axes, x.dtype(), product(taps), operands};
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
  return of.axes.groups() * ceil_div(rows, tiling.rows) * ceil_div(of.axes.columns, tiling.columns);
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
  const std::int64_t tiles = kernel.typical(count_tiles(of, kernel.plentiful(of.axes.rows()), tiling));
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
  const bool on_tensor_cores = kernel.target().gpu.tensor_instruction(of.dtype) != nullptr;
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

static std::string generate_tiles(Kernel& kernel, const GpuProduct& of) {
  loop::Builder& builder = kernel.builder();
  const Tiling tiling = choose_tiling(kernel, of);
  const Dim wanted = count_parts(kernel.target().gpu, count_tiles(of, of.axes.rows(), tiling), of.depth, tiling);
  const bool is_split = kernel.typical(wanted) > 1;
  const PartialResults parts(kernel, is_split ? wanted : 1, accumulator_type(of.dtype));

  Shape grid{is_split ? wanted : 1, of.axes.groups(), ceil_div(of.axes.rows(), tiling.rows),
             ceil_div(of.axes.columns, tiling.columns)};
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
      parts.deliver(place[0], of.axes.result_index(place[1], row, column), sum);
    });
  });
  parts.combine(graph::Reduction::sum);
  return is_split ? fmt::format("{}, depth in {} parts", tiling.str(), kernel.typical(wanted)) : tiling.str();
}

std::string generate_product(Kernel& kernel) {
  const Node& node = *kernel.anchor();
  return generate_tiles(kernel, node.op == &ops::kMatmul ? describe_matmul(kernel, node) : describe_conv(kernel, node));
}

std::string generate_product(Kernel& kernel, const ComputedColumns& columns) {
  return generate_tiles(kernel, describe_computed(kernel, *kernel.anchor(), columns));
}

}  // namespace planish::kernels::gpu
