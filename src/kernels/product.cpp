#include "kernels/product.h"

#include "graph/ops.h"
#include "kernels/generators.h"

namespace planish::kernels {
namespace {

/// A task is a block of row tiles by a run of panels. Each panel passes over all the block's tiles.
struct Blocking {
  std::int64_t tiles;
  std::int64_t panels;
  bool streams_weights;  ///< They come from beyond L2, so they are prefetched.
};

Blocking choose_blocking(Kernel& kernel, const Product& product, const ProductSize& size, const TileShape& tile) {
  const Target& target = kernel.target();
  const std::int64_t all_tiles = ceil_div(size.rows, tile.rows);
  const std::int64_t all_panels = ceil_div(size.columns, std::int64_t{tile.vectors} * kernel.lanes());
  const std::int64_t weight_bytes = size.depth * size.columns * 4;
  const std::int64_t row_bytes = kernel.typical(product.floats_per_row) * 4;
  const auto pieces_per_task = [&](std::int64_t pieces) {
    return std::clamp<std::int64_t>(static_cast<std::int64_t>(kTaskCycles / tile.cycles * static_cast<double>(pieces)),
                                    1, pieces);
  };

  // Weights that stay in L2: sweep the rows once. Threads then keep to their own rows from layer to layer.
  const std::int64_t activation_bytes = size.rows * (row_bytes + size.columns * 4);
  const bool weights_stay = 2 * weight_bytes <= target.l2_bytes && 2 * weight_bytes <= activation_bytes;
  const std::vector<int> orders =
      weight_bytes <= target.l2_bytes && all_panels > 1 ? std::vector{0, 1} : std::vector<int>();
  if (kernel.choose("weights_stay", weights_stay ? 1 : 0, orders) != 0) {
    return {pieces_per_task(all_tiles), all_panels, false};
  }
  // Otherwise keep as many rows in L2 as fit, and sweep the weights once for each such block.
  const std::vector<int> shares =
      size.rows * row_bytes > target.l2_bytes / 4 ? std::vector{25, 75, 12} : std::vector<int>();
  const std::int64_t block_bytes = target.l2_bytes * kernel.choose("percent_of_l2", 50, shares) / 100;
  const std::int64_t most_tiles = ceil_div(block_bytes, row_bytes * tile.rows);
  const std::int64_t blocks = ceil_div(all_tiles, most_tiles);
  return {product.rows.is_constant() ? ceil_div(all_tiles, blocks) : most_tiles, pieces_per_task(all_panels), true};
}

}  // namespace

std::string generate_product(Kernel& kernel, const Product& product) {
  loop::Builder& builder = kernel.builder();
  const Dim depth = product.right.dim(1);
  const ProductSize size{kernel.plentiful(product.rows), kernel.typical(product.right.dim(2)), kernel.typical(depth),
                         kernel.anchor()->types[0].dtype, factors_of(*kernel.anchor())};
  const TileShape shape = product.tile ? *product.tile : tuned_tile(kernel, size);
  const Blocking blocking = choose_blocking(kernel, product, size, shape);
  const Panels panels(kernel, product.right, shape);
  const Dim tiles = ceil_div(product.rows, shape.rows);
  const Shape tasks{product.groups, ceil_div(tiles, blocking.tiles), ceil_div(panels.count(), blocking.panels)};

  const auto compute_tile = [&](const Dim& group, const Dim& number, const Panel& panel, const Lookahead& lookahead,
                                const Dim& first_row, int height) {
    Tile tile(builder, kernel.target(), height, panel.columns, size.dtype, size.factors);
    product.accumulate(tile, group, first_row, panel, lookahead);
    Evaluator epilogue(kernel, builder);
    tile.drain([&](int row, std::int64_t column, const loop::Expr& sums, const Lanes& lanes) {
      epilogue.finish_anchor(product.result_index(group, first_row + row, number * panels.width() + column), sums,
                             lanes);
    });
  };
  builder.for_threads("task", planish::product(tasks), [&](const Dim& task, const Dim& /*worker*/) {
    const Shape place = unflatten(task, tasks);
    const Dim group = builder.let_index(place[0], "group");
    const Dim first_tile = builder.let_index(place[1], "block") * blocking.tiles;
    const Dim first_panel = builder.let_index(place[2], "run") * blocking.panels;
    const Dim block_tiles = tiles.is_constant()
                                ? blocking.tiles
                                : builder.let_index(max(min(tiles - first_tile, blocking.tiles), 1), "tiles");
    builder.for_range("panel", first_panel, min(first_panel + blocking.panels, panels.count()), [&](const Dim& number) {
      panels.with_panel(product.right.dim(0) == 1 ? 0 : group, number, [&](const Panel& panel) {
        builder.for_range("tile", first_tile, min(first_tile + blocking.tiles, tiles), [&](const Dim& tile) {
          const Lookahead lookahead =
              blocking.streams_weights ? panels.lookahead(panel, depth, tile - first_tile, block_tiles) : Lookahead();
          with_tile_rows(builder, tile, product.rows, shape.rows, [&](const Dim& first_row, int height) {
            compute_tile(group, number, panel, lookahead, first_row, height);
          });
        });
      });
    });
  });
  const std::string_view narrow =
      size.factors == Factors::plain ? "" : (is_float(size.dtype) ? " of bf16" : " of int8");
  return fmt::format("tile {}x{}{}", shape.rows, panels.width(), narrow);
}

}  // namespace planish::kernels
