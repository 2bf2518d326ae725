// A convolution's patches are gathered as they are fetched.
#include "compiler/kernels/gpu/product.h"

#include "base/text.h"
#include "compiler/kernels/gpu/block_tile.h"
#include "compiler/kernels/gpu/elements.h"
#include "compiler/kernels/gpu/generators.h"
#include "ir/graph/ops.h"

namespace planish::kernels::gpu {
namespace {

using graph::Node;
using graph::Value;

struct GpuProduct {
  ProductAxes axes;
  ElementType dtype;
  Dim depth;
  // The operands of a group.
  std::function<TileOperand(const Dim& group)> left;
  std::function<TileOperand(const Dim& group)> right;
};

Shape as_located(const Dim& outer) { return {outer}; }

TileOperand rows_of_matmul(Kernel& kernel, const ProductAxes& axes, const Dim& group) {
  const Value left = kernel.anchor()->inputs[0];
  const Shape batch = split_number(kernel.builder(), group, axes.batch_axes);
  const bool along_depth = left.rank() < 2 || is_contiguous(kernel, left, -1);
  TileOperand rows{.count = axes.rows(),
                   .runs = {along_depth},
                   .locate = [=](const Dim& row) { return joined(batch, unflatten(row, axes.row_axes)); },
                   .value = left,
                   .axis = left.rank() - (along_depth ? 1 : 2),
                   .index = [](const Shape& row, const Dim& k) { return joined(row, {k}); }};
  find_run(kernel, rows, left.dim(rows.axis));
  return rows;
}

GpuProduct describe_matmul(Kernel& kernel, const Node& node) {
  const ProductAxes axes(node);
  const Value right = node.inputs[1];
  const auto columns_of = [=, &kernel](const Dim& group) {
    const Shape batch = split_number(kernel.builder(), group, axes.batch_axes);
    const Shape matrix = batch.empty() ? Shape(right.rank() - 2, 0) : batch;
    const bool along_depth = !is_contiguous(kernel, right, -1);
    TileOperand columns{.count = axes.columns,
                        .runs = {along_depth},
                        .locate = as_located,
                        .value = right,
                        .axis = right.rank() - (along_depth ? 2 : 1),
                        .index = [=](const Shape& column, const Dim& k) { return joined(matrix, {k, column[0]}); }};
    find_run(kernel, columns, right.dim(columns.axis));
    return columns;
  };
  return {axes, node.inputs[0].dtype(), node.inputs[0].dim(-1),
          [=, &kernel](const Dim& group) { return rows_of_matmul(kernel, axes, group); }, columns_of};
}

GpuProduct describe_conv(Kernel& kernel, const Node& node) {
  const ProductAxes axes(node);
  const Value x = node.inputs[0];
  const Value weights = node.inputs[1];
  const auto& window = node.get(graph::kWindowAttr);
  const Shape taps = leading_axes(weights.shape());
  const auto patches_of = [=, &kernel](const Dim& group) {
    const auto locate_pixel = [=, &kernel](const Dim& row) {
      Shape pixel = unflatten(row, axes.row_axes);
      for (Dim& position : pixel) position = kernel.builder().let_index(position);
      return pixel;
    };
    const auto index = [=](const Shape& pixel, const Dim& k) {
      const Shape tap = unflatten(k, taps);
      return window.source(joined(pixel, {group * taps.back() + tap.back()}), tap);
    };
    TileOperand patches{axes.rows(), {is_contiguous(kernel, x, -1)}, locate_pixel, x, x.rank() - 1, true, index};
    if (patches.runs.along_depth) find_run(kernel, patches, taps.back());
    return patches;
  };
  const auto filters_of = [=, &kernel](const Dim& group) {
    const bool along_depth = !is_contiguous(kernel, weights, -1);
    TileOperand filters{.count = axes.columns,
                        .runs = {along_depth},
                        .locate = [=](const Dim& column) { return Shape{group * axes.columns + column}; },
                        .value = weights,
                        .axis = weights.rank() - (along_depth ? 2 : 1),
                        .index = [=](const Shape& filter, const Dim& k) { return joined(unflatten(k, taps), filter); }};
    find_run(kernel, filters, along_depth ? taps.back() : axes.columns);
    return filters;
  };
  return {axes, x.dtype(), product(taps), patches_of, filters_of};
}

void launch_tiles(Kernel& kernel, const GpuProduct& of, const Tiling& tiling, const Dim& parts,
                  loop::LaunchTraits::Devices devices) {
  loop::Builder& builder = kernel.builder();
  const PartialResults results(kernel, parts, accumulator_type(of.dtype));
  const int width = std::min(epilogue_width(kernel, of.axes.columns), tiling.columns());
  Shape grid{parts, of.axes.groups(), ceil_div(of.axes.rows(), tiling.rows()),
             ceil_div(of.axes.columns, tiling.columns())};
  // The runtime refuses a larger grid anyway, and the bound lets a block compute its position in 32 bits.
  for (Dim& extent : grid) extent = builder.let_index(min(extent, INT32_MAX - 1), "blocks");
  const Dim chunks = ceil_div(of.depth, tiling.depth);
  const Dim each = builder.let_index(ceil_div(chunks, grid[0]), "chunks");
  const auto run = [&](const Dim& block, const Dim& thread) {
    const Shape place = split_block(builder, block, grid);
    const BlockTile tile{tiling,
                         of.dtype,
                         of.depth,
                         of.left(place[1]),
                         of.right(place[1]),
                         place[2] * tiling.rows(),
                         place[3] * tiling.columns(),
                         place[0] * each,
                         builder.let_index(min(each, chunks - place[0] * each), "chunks")};
    multiply_tile(kernel, thread, tile, width, [&](const Dim& row, const Dim& column, const loop::PrimExpr& sums) {
      results.deliver(place[0], of.axes.result_index(place[1], row, column), sums);
    });
  };
  builder.launch(product(grid), kBlockThreads, run, {devices, tiling.resident_blocks});
  results.combine(graph::Reduction::sum, {devices});
}

std::string generate_tiles(Kernel& kernel, const GpuProduct& of) {
  using enum loop::LaunchTraits::Devices;
  const TileOperand left = of.left(0);
  const TileOperand right = of.right(0);
  const bool are_copied = suits_copies(kernel, left, of.dtype) && suits_copies(kernel, right, of.dtype);
  const std::vector<TilePlan> plans = plan_tiles(kernel, {of.dtype, of.axes.groups(), of.axes.rows(), of.axes.columns,
                                                          of.depth, left.runs, right.runs, are_copied});
  for (const TilePlan& plan : plans) {
    kernel.builder().branch(loop::holds(plan.applies), [&] {
      if (plan.on_hopper) launch_tiles(kernel, of, *plan.on_hopper, 1, hopper);
      launch_tiles(kernel, of, plan.tiling, plan.parts, plan.on_hopper ? others : all);
    });
  }
  return join(plans, "; for many rows, ", [&](const TilePlan& plan) {
    return plan.tiling.str() + (plan.parts == 1 ? "" : fmt::format(", depth in {} parts", kernel.typical(plan.parts))) +
           (plan.on_hopper ? ", or " + plan.on_hopper->str() : "");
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
  const Node& node = *kernel.anchor();
  return generate_tiles(kernel, node.op == &ops::kMatmul ? describe_matmul(kernel, node) : describe_conv(kernel, node));
}

std::string generate_product(Kernel& kernel, const ComputedColumns& columns) {
  const ProductAxes axes(*kernel.anchor());
  const Dim depth = kernel.anchor()->inputs[0].dim(-1);
  TileOperand right{.count = axes.columns, .runs = {true, widest_run(ElementType::f16)}, .locate = as_located};
  while (depth % right.runs.longest != 0) right.runs.longest /= 2;
  right.compute = [&](Evaluator& evaluator, const Shape& column, const Dim& k, int count) {
    return columns.read(evaluator, column[0], k, count);
  };
  return generate_tiles(
      kernel, {axes, columns.dtype, depth, [&](const Dim& group) { return rows_of_matmul(kernel, axes, group); },
               [&](const Dim& /*group*/) { return right; }});
}

}  // namespace planish::kernels::gpu
