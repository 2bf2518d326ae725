#include "compiler/kernels/gemm/product.h"

#include "compiler/kernels/gemm/paired_rows.h"
#include "compiler/kernels/generators.h"
#include "ir/graph/ops.h"

namespace planish::kernels {

using loop::PrimExpr;

namespace {

constexpr std::int64_t kShortestPart = 128;
/// With fewer rows, copying a panel takes longer than it saves.
constexpr std::int64_t kFewestRowsToCopy = 128;

/// A task is a block of row tiles by a range of panels. Each panel passes over all the block's tiles.
struct Blocking {
  std::int64_t tiles;
  std::int64_t panels;
  bool streams_weights;  ///< The weights come from beyond L2, so they are prefetched.
  /// For split-K: a task takes the depth in this many parts, and keeps its accumulators in memory between them.
  std::int64_t parts = 1;
  bool copies_panels = false;  ///< A task first copies each panel into memory of its own.
};

/// The number of parts for split-K, which keeps long panels and long rows from pushing each other out of L2. One thread
/// adds the parts in order, so the result does not depend on the number of threads.
std::int64_t choose_split_k(Kernel& kernel, const Product& product, const ProductSize& size, const TileShape& tile) {
  const std::int64_t l2_bytes = kernel.target().l2_bytes;
  const std::int64_t panel_bytes = size.depth * tile.panel * 4;
  if (!size.may_split || size.rows < kFewestTilesToSplit * tile.rows || 8 * panel_bytes <= l2_bytes) return 1;
  const auto parts_of_at_most = [&](std::int64_t longest) {
    const std::int64_t segment = size.depth / product.segments;
    for (std::int64_t cuts = ceil_div(segment, longest); segment / cuts >= kShortestPart; ++cuts) {
      if (segment % (cuts * (tile.is_paired ? kPairedDepthStep : size.format.interleave)) == 0)
        return static_cast<int>(cuts * product.segments);
    }
    return 1;
  };
  // Half of L2 is for the rows, and the other half for a panel and the next one.
  const int usual = 4 * panel_bytes > l2_bytes ? parts_of_at_most(512) : 1;
  return kernel.choose(kSplitKKnob, usual, {1, parts_of_at_most(512), parts_of_at_most(1024), parts_of_at_most(256)});
}

Blocking choose_blocking(Kernel& kernel, const Product& product, const ProductSize& size, const TileShape& tile) {
  const Target& target = kernel.target();
  const std::int64_t width = std::int64_t{tile.vectors} * kernel.lanes();
  const std::int64_t all_tiles = ceil_div(size.rows, tile.rows);
  const std::int64_t all_panels = ceil_div(size.columns, width);
  const std::int64_t weight_bytes = size.depth * size.columns * 4;
  const std::int64_t row_bytes = (tile.is_paired ? size.depth : kernel.typical(product.dot_groups_per_row)) * 4;
  const auto pieces_per_task = [&](std::int64_t pieces) {
    const auto most =
        std::max<std::int64_t>(static_cast<std::int64_t>(kTaskCycles / tile.cycles * static_cast<double>(pieces)), 1);
    return even_share(pieces, most);
  };
  const auto even_blocks = [&](std::int64_t most_tiles) {
    return product.axes.rows().is_constant() ? even_share(all_tiles, most_tiles) : most_tiles;
  };

  // A caller's tensor is seldom aligned to cache lines, so each tile would load its vectors across two of them.
  if (kernel.anchor()->op == &ops::kMatmul && kernel.anchor()->inputs[1].is(ops::kInput) &&
      !kernel.result().graph().is_region() && size.format.dot_group() == 1 && size.columns >= width &&
      !provably_at_most(product.axes.rows(), kFewestRowsToCopy - 1)) {
    const std::int64_t tiles = even_blocks(ceil_div(2 * kFewestRowsToCopy, tile.rows));
    return {.tiles = tiles, .panels = pieces_per_task(all_panels), .streams_weights = false, .copies_panels = true};
  }

  // Weights that stay in L2: sweep the rows once. Threads then keep to their own rows from layer to layer.
  const std::int64_t activation_bytes = size.rows * (row_bytes + size.columns * 4);
  // In the body of a loop, the weights stay from one iteration to the next.
  const bool is_recurrent = all_tiles == 1 && kernel.result().graph().is_region();
  const bool weights_stay =
      2 * weight_bytes <= target.l2_bytes && (2 * weight_bytes <= activation_bytes || is_recurrent);
  const std::vector<bool> orders =
      weight_bytes <= target.l2_bytes && all_panels > 1 ? std::vector{false, true} : std::vector<bool>();
  if (kernel.choose(kWeightsStayKnob, weights_stay, orders)) return {pieces_per_task(all_tiles), all_panels, false};

  // Otherwise keep as many rows in L2 as fit, and sweep the weights once for each such block.
  if (const std::int64_t parts = choose_split_k(kernel, product, size, tile); parts > 1) {
    const std::int64_t tiles = even_blocks(ceil_div(target.l2_bytes * 2 / 5, size.depth / parts * 4 * tile.rows));
    const std::int64_t accumulator_bytes =
        std::min(tiles, all_tiles) * tile.rows * width * size_of(size.format.accumulator);
    return {tiles, std::min(ceil_div(target.l2_bytes / 4, accumulator_bytes), all_panels), true, parts};
  }
  const std::vector<int> shares =
      size.rows * row_bytes > target.l2_bytes / 4 ? std::vector{25, 75, 12} : std::vector<int>();
  const std::int64_t block_bytes = target.l2_bytes * kernel.choose(kPercentOfL2Knob, 50, shares) / 100;
  return {even_blocks(ceil_div(block_bytes, row_bytes * tile.rows)), pieces_per_task(all_panels), true};
}

ProductSize size_of_product(Kernel& kernel, const Product& product) {
  ProductSize size{kernel.plentiful(product.axes.rows()), kernel.typical(product.right.dim(2)),
                   kernel.typical(product.right.dim(1)), format_of(*kernel.anchor())};
  // A matrix instruction needs packed weights, and a left operand that is contiguous in K.
  if (size.format.dot_group() > 1 && product.segments > 0 && product.right.stage() != graph::ValueStage::run) {
    size.format.interleave =
        fastest_interleave(kernel.options().packing_target(), size.format, size.rows, size.depth / product.segments);
  }
  size.may_split = product.segments > 0 && product.right.stage() != graph::ValueStage::run &&
                   size.depth / product.segments >= kShortestPart;
  // A paired tile can skip a segment only under split-K, which takes a panel of this depth and a few tiles of rows.
  const bool is_split = size.may_split && size.rows >= 8 * kFewestTilesToSplit &&
                        12 * size.depth * kernel.target().vector_bytes > kernel.target().l2_bytes;
  size.may_pair = product.segment_start && product.segments > 0 && (!product.has_segment || is_split) &&
                  may_pair(*kernel.anchor(), kernel.options(), size.depth / product.segments);
  return size;
}

class ProductKernel : KernelWriter {
 public:
  ProductKernel(Kernel& kernel, const Product& product)
      : KernelWriter(kernel),
        product_(product),
        depth_(product.right.dim(1)),
        size_(size_of_product(kernel, product)),
        shape_(product.tile ? *product.tile : tuned_tile(kernel, size_)),
        blocking_(choose_blocking(kernel, product, size_, shape_)),
        panels_(kernel, product.right, shape_, size_.format.interleave, blocking_.parts),
        tiles_(ceil_div(product.axes.rows(), shape_.rows)) {}

  std::string generate() {
    const Dim blocks = ceil_div(tiles_, blocking_.tiles);
    // Every block reads all the weights, and a short last one would wait for them.
    const Dim tiles_in_block =
        tiles_.is_constant() || !blocking_.streams_weights
            ? Dim(blocking_.tiles)
            : builder_.let_index(max(min(ceil_div(tiles_, max(blocks, 1)), blocking_.tiles), 1), "even");
    Dim ranges = ceil_div(panels_.count(), blocking_.panels);
    // Tasks under split-K are few and long, so each thread should get as many.
    const Dim threads = Dim::symbol(kThreads, {1, Interval::kHighest});
    if (blocking_.parts > 1)
      ranges = builder_.let_index(max(min(ceil_div(ranges, threads) * threads, panels_.count()), 1), "ranges");
    if (shape_.is_paired)
      paired_.emplace(kernel_, product_, panels_, shape_.rows, blocking_.tiles, blocking_.parts, ranges != 1);
    const Shape tasks{product_.axes.groups(), blocks, ranges};
    builder_.for_threads("task", product(tasks), [&](const Dim& number, const Dim& worker) {
      const Shape place = unflatten(number, tasks);
      ProductTask task{builder_.let_index(place[0], "group"), builder_.let_index(place[1], "block") * tiles_in_block};
      const Dim range = builder_.let_index(place[2], "range");
      task.tiles = tiles_.is_constant()
                       ? blocking_.tiles
                       : builder_.let_index(max(min(tiles_ - task.first_tile, tiles_in_block), 1), "tiles");
      task.first_panel = range * blocking_.panels;
      task.end_panel = min(task.first_panel + blocking_.panels, panels_.count());
      if (blocking_.parts > 1) {
        task.first_panel = builder_.let_index(range * panels_.count() / ranges, "first");
        task.end_panel = builder_.let_index((range + 1) * panels_.count() / ranges, "end");
        task.accumulators = kernel_.scratch(blocking_.tiles * shape_.rows * blocking_.panels * panels_.width(), worker,
                                            size_.format.accumulator);
      }
      if (blocking_.copies_panels)
        task.copy = kernel_.scratch(depth_ * panels_.width(), worker, product_.right.dtype());
      builder_.for_each("part", blocking_.parts, [&](const Dim& part) {
        if (paired_) paired_->prepare(worker, task.first_tile, task.tiles, part);
        builder_.for_range("panel", task.first_panel, task.end_panel,
                           [&](const Dim& panel) { compute_panel(task, part, panel); });
      });
    });
    const std::string_view precision =
        size_.format.dot_group() == 1 ? "" : (is_float(size_.format.accumulator) ? " of bf16" : " of int8");
    return fmt::format("{}tile {}x{}{}{}", shape_.is_paired ? "paired " : "", shape_.rows, panels_.width(), precision,
                       blocking_.parts > 1 ? fmt::format(", {} parts", blocking_.parts) : "");
  }

 private:
  struct ProductTask {
    Dim group;
    Dim first_tile;
    Dim tiles;
    Dim first_panel;
    Dim end_panel;
    PrimExpr accumulators;  ///< Between the parts of split-K: [panel, row, column]
    PrimExpr copy;          ///< Of the current panel, if panels are copied.
  };

  Panel copied(const Panel& panel, const PrimExpr& copy) const {
    const std::int64_t width = panels_.width();
    const Condition pays = Condition::at_most(kFewestRowsToCopy, product_.axes.rows());
    builder_.for_each("k", select(pays, depth_, 0), [&](const Dim& k) {
      for (std::int64_t column = 0; column < std::min(width, panel.columns.bounds().high); column += lanes_)
        builder_.store(copy, loop::ramp(k * width + column, 1, lanes_), panel.load(k, column, lanes_));
    });
    return {builder_.let(loop::select(loop::holds(pays), copy, panel.pointer), "panel"),
            builder_.let_index(select(pays, width, panel.pitch), "pitch"), panel.columns, false};
  }

  void compute_panel(const ProductTask& task, const Dim& part, const Dim& number) {
    const Dim length = depth_ / blocking_.parts;
    panels_.with_panel(product_.right.dim(0) == 1 ? 0 : task.group, number, [&](const Panel& whole) {
      const Panel panel = task.copy ? copied(whole, task.copy) : whole.advanced(part * length);
      std::optional<Dim> next;
      if (blocking_.parts > 1) {
        const Condition is_last = Condition::at_most(task.end_panel, number + 1);
        const Dim to_first = (task.first_panel - number) * depth_ * panels_.width() + length * panel.pitch;
        next = builder_.let_index(select(is_last, to_first, depth_ * panel.pitch), "next");
      }
      builder_.for_range("tile", task.first_tile, min(task.first_tile + task.tiles, tiles_), [&](const Dim& tile) {
        const Lookahead lookahead = blocking_.streams_weights
                                        ? panels_.lookahead(panel, length, tile - task.first_tile, task.tiles, next)
                                        : Lookahead();
        with_tile_rows(builder_, tile, product_.axes.rows(), shape_.rows, [&](const Dim& first_row, int height) {
          // The first part clears the accumulators and the last applies the epilogue, so neither is skipped.
          const PrimExpr is_needed = product_.has_segment && paired_ && blocking_.parts > 2
                                         ? product_.has_part(first_row, height, part, blocking_.parts) |
                                               loop::logical_not(loop::in_range(part - 1, blocking_.parts - 2))
                                         : loop::boolean(true);
          builder_.branch(is_needed, [&] {
            compute_tile(task, number, {task.group, first_row, panel, lookahead, part, blocking_.parts}, height);
          });
        });
      });
    });
  }

  Shape result_index(const TilePass& pass, const Dim& panel, int row, std::int64_t column = 0) const {
    return product_.axes.result_index(pass.group, pass.first_row + row, panel * panels_.width() + column);
  }

  /// Prefetches what the epilogue of a large result touches, and the rows of the next block if those are prepared.
  void prefetch_around(Tile& tile, const ProductTask& task, const Dim& number, const TilePass& pass) {
    // A deeper tile takes so long that waiting for the epilogue's memory does not matter.
    constexpr std::int64_t kDeepest = 1024;
    if (tile.is_rare || !outgrows_l2(kernel_) || pass.parts > 1 || size_.depth > kDeepest) return;
    // Prefetches inside the loop take 1% of its time, which a deep product regains only on a result far beyond L2.
    constexpr std::int64_t kShallow = 256;
    const Target& target = kernel_.target();
    const bool waits = size_.depth <= kShallow || size_.rows * size_.columns * 4 > 2 * target.l2_bytes;
    if (!target.drops_prefetch_bursts || !waits || product_.segments != 1 || !depth_.is_constant()) {
      for (int row = 0; row < tile.rows(); ++row)
        prefetch_epilogue(kernel_, result_index(pass, number, row), pass.panel.columns);
      return;
    }
    // The footprints are those of the next tile, since memory may take as long to answer as a shallow tile to multiply.
    tile.footprints = epilogue_footprints(kernel_, result_index(pass, number, shape_.rows),
                                          result_index(pass, number, shape_.rows + 1), panels_.width());
    if (!paired_ || blocking_.streams_weights) return;
    const Footprint rows{builder_.let(product_.segment_start(pass.first_row + task.tiles * shape_.rows, 0), "later"),
                         product_.row_pitch, size_.depth};
    tile.footprints.push_back(piece_of(rows, number, kernel_.typical(panels_.count())));
  }

  void compute_tile(const ProductTask& task, const Dim& number, const TilePass& pass, int height) {
    Tile tile(kernel_, height, pass.panel.columns, size_.format);
    // An image of a free size needs short tiles of several heights for its last few pixels, and pairing doubles each.
    tile.is_rare =
        paired_ && height < shape_.rows && kernel_.anchor()->op == &ops::kConv && !product_.axes.rows().is_constant();
    prefetch_around(tile, task, number, pass);
    if (paired_) {
      builder_.branch(product_.has_part(pass.first_row, height, pass.number, pass.parts),
                      [&] { paired_->multiply(tile, pass, number * panels_.width()); });
    } else {
      product_.accumulate(tile, pass);
    }
    const auto finish = [&] {
      Evaluator epilogue(kernel_);
      tile.drain([&](int row, std::int64_t column, const PrimExpr& values, const Lanes& lanes) {
        epilogue.finish_anchor(result_index(pass, number, row, column), values, lanes);
      });
    };
    if (pass.parts == 1) {
      finish();
      return;
    }
    const Dim place = ((number - task.first_panel) * blocking_.tiles - task.first_tile) * shape_.rows + pass.first_row;
    const PrimExpr kept = builder_.let(loop::address(task.accumulators, place * panels_.width()), "kept");
    builder_.branch(loop::less(Dim(0), pass.number), [&] { tile.add_from(kept, panels_.width()); });
    builder_.branch(
        loop::less(pass.number, Dim(pass.parts - 1)), [&] { tile.store_to(kept, panels_.width()); }, finish);
  }

  const Product& product_;
  Dim depth_;
  ProductSize size_;
  TileShape shape_;
  Blocking blocking_;
  Panels panels_;
  Dim tiles_;
  std::optional<PairedRows> paired_;
};

}  // namespace

PrimExpr Product::has_part(const Dim& first_row, int count, const Dim& part, std::int64_t parts) const {
  if (!has_segment || parts == 1) return loop::boolean(true);
  PrimExpr any = loop::boolean(false);
  for (int row = 0; row < count; ++row)
    any = any | has_segment(max(min(first_row + row, axes.rows() - 1), 0), part / (parts / segments));
  return any;
}

std::string generate_product(Kernel& kernel, const Product& product) {
  return ProductKernel(kernel, product).generate();
}

}  // namespace planish::kernels
