#include "compiler/kernels/gemm/repacking_matmul.h"

#include <bit>

#include "compiler/kernels/gemm/tile.h"
#include "compiler/kernels/gemm/tile_shape.h"
#include "compiler/kernels/generators.h"
#include "compiler/kernels/transposition.h"
#include "ir/graph/ops.h"

namespace planish::kernels {
namespace {

using loop::PrimExpr;

/// The length of a part of the depth, in bytes. A tile's rows of that length stay in L1 while the panels pass.
constexpr std::int64_t kPartBytes = 1536;
/// A task's rows. More of them would save little packing, and take more memory for their partial sums.
constexpr std::int64_t kMostRowsOfTask = 1600;
constexpr int kUnroll = 4;

Dim at_least_one(loop::Builder& builder, const Dim& count, std::string_view hint) {
  return builder.let_index(max(count, 1), hint);
}

/// There is one microkernel: panels are filled up with zeros, and tiles with copies of the last row. The depth is cut
/// into parts by its length alone, so the result does not depend on the number of threads.
class RepackingMatmul : KernelWriter {
 public:
  explicit RepackingMatmul(Kernel& kernel)
      : KernelWriter(kernel),
        left_(kernel.anchor()->inputs[0]),
        right_(kernel.anchor()->inputs[1]),
        dtype_(left_.dtype()),
        axes_(*kernel.anchor()),
        depth_(right_.dim(-2)),
        longest_part_(kPartBytes / size_of(dtype_)),
        left_view_(kernel.operand(left_, Kernel::Need::any_strides)),
        right_view_(kernel.operand(right_, Kernel::Need::any_strides)) {
    const TileShape tile = choose_tile(kernel.target(), {kernel.plentiful(axes_.rows()), kernel.typical(axes_.columns),
                                                         longest_part_, format_of(*kernel.anchor())});
    height_ = tile.rows;
    width_ = std::int64_t{tile.vectors} * lanes_;
    if (right_view_.strides.back() != 1 && right_view_.strides.end()[-2] != 1)
      right_view_ = kernel.operand(right_, Kernel::Need::contiguous_rows);
  }

  std::string generate() {
    const Dim tiles = at_least_one(builder_, ceil_div(axes_.rows(), height_), "tiles");
    const Dim panels = at_least_one(builder_, ceil_div(axes_.columns, width_), "panels");
    const std::int64_t most_panels = ceil_div(kernel_.target().l2_bytes / 2, kPartBytes * width_);
    const std::int64_t most_tiles = kMostRowsOfTask / height_;
    // Each thread gets as many tasks, unless the product is too small to share. Columns are cut first, since that
    // repeats no packing.
    const Dim groups = at_least_one(builder_, axes_.groups(), "groups");
    const Dim worthwhile = tiles * panels * depth_ / (kTaskCycles / height_);
    const Dim threads =
        at_least_one(builder_, min(Dim::symbol(kThreads, {1, Interval::kHighest}) / groups, worthwhile), "threads");
    const Dim ranges = at_least_one(builder_, min(round_up(ceil_div(panels, most_panels), threads), panels), "ranges");
    const Dim blocks = at_least_one(builder_, min(max(ceil_div(tiles, most_tiles), threads / ranges), tiles), "blocks");

    // Scratch memory is planned outside the kernel, so its sizes cannot use the names above.
    const Dim columns = min(ceil_div(axes_.columns, width_), most_panels) * width_;
    const auto packed = kernel_.scratch_of_threads(columns * min(round_up(depth_, lanes_), longest_part_), dtype_);
    const Dim kept_rows = min(ceil_div(axes_.rows(), height_), most_tiles) * height_;
    const auto sums = kernel_.scratch_of_threads(columns * select(is_split(), kept_rows, height_), dtype_);
    const auto rows = kernel_.scratch_of_threads(longest_part_ * row_lanes(), dtype_);

    const Shape tasks{groups, blocks, ranges};
    // Divisors are kept positive above, so an empty result would otherwise get a task.
    const Condition is_empty = Condition::at_most(product(kernel_.result().shape()), 0);
    builder_.for_threads("task", select(is_empty, 0, product(tasks)), [&](const Dim& number, const Dim& worker) {
      const Shape place = split_number(builder_, number, tasks);
      const auto share = [&](const Dim& index, const Dim& count, const Dim& total) {
        const Dim first = builder_.let_index(index * total / count, "first");
        return std::pair(first, at_least_one(builder_, (index + 1) * total / count - first, "count"));
      };
      Task task{.group = place[0], .packed = packed(worker), .sums = sums(worker), .rows = rows(worker)};
      std::tie(task.first_tile, task.tiles) = share(place[1], blocks, tiles);
      std::tie(task.first_panel, task.panels) = share(place[2], ranges, panels);
      run(task);
    });
    return fmt::format("tile {}x{}, packed in each run", height_, width_);
  }

 private:
  struct Task {
    Dim group;
    Dim first_tile;
    Dim tiles;
    Dim first_panel;
    Dim panels;
    PrimExpr packed;  ///< [panel, k, column]
    PrimExpr sums;    ///< [tile, panel, row, column], or just one tile's if the depth has one part.
    PrimExpr rows;    ///< [k, row], for a left operand whose depth is not contiguous.
  };

  struct Part {
    Dim start;
    Dim length;
    Dim pitch;  ///< The length of a packed panel: a multiple of the lanes.
  };

  Condition is_split() const { return Condition::less(longest_part_, depth_); }
  int row_lanes() const { return static_cast<int>(std::bit_ceil(static_cast<unsigned>(height_))); }

  Dim left_at(const Dim& group, const Dim& row, const Dim& k) const {
    return left_view_.at(ops::broadcast_index(left_.shape(), axes_.result_index(group, row, k)));
  }

  Dim right_at(const Dim& group, const Dim& k, const Dim& column) const {
    Shape index = unflatten(group, axes_.batch_axes);
    index.resize(right_.rank() - 2, 0);
    return right_view_.at(ops::broadcast_index(right_.shape(), joined(index, {k, column})));
  }

  void run(const Task& task) {
    const Dim parts = at_least_one(builder_, ceil_div(depth_, longest_part_), "parts");
    const Dim pitch = builder_.let_index(round_up(ceil_div(depth_, parts), lanes_), "pitch");
    const Dim tile_pitch = builder_.let_index(select(is_split(), task.panels * height_ * width_, 0), "kept");
    builder_.for_each("part", parts, [&](const Dim& number) {
      const Dim start = builder_.let_index(number * pitch, "start");
      const Part part{start, builder_.let_index(max(min(depth_ - start, pitch), 0), "length"), pitch};
      if (right_view_.strides.back() == 1) {
        pack_rows(task, part);
      } else {
        pack_transposed(task, part);
      }
      builder_.for_each("tile", task.tiles, [&](const Dim& tile) {
        const Dim first_row = builder_.let_index((task.first_tile + tile) * height_, "row");
        const PrimExpr sums = builder_.let(loop::address(task.sums, tile * tile_pitch), "sums");
        multiply(task, part, first_row, sums);
        builder_.branch(loop::equal(number + 1, parts), [&] { finish(task, first_row, sums); });
      });
    });
  }

  void pack_rows(const Task& task, const Part& part) {
    builder_.for_each_index("pack", {part.length, task.panels}, [&](const Shape& index) {
      const Dim first = builder_.let_index((task.first_panel + index[1]) * width_, "column");
      const Dim columns = builder_.let_index(min(axes_.columns - first, width_), "columns");
      const Panel source{
          builder_.let(loop::address(right_view_.pointer, right_at(task.group, part.start + index[0], first))),
          right_view_.strides.end()[-2], columns, false};
      // The CPU's prefetcher does not follow rows that are this far apart.
      constexpr std::int64_t kRowsAhead = 4;
      for (std::int64_t column = 0; column < width_; column += lanes_) {
        builder_.prefetch(loop::address(source.pointer, kRowsAhead * source.pitch + column));
        builder_.store(task.packed, loop::ramp((index[1] * part.pitch + index[0]) * width_ + column, 1, lanes_),
                       source.load(0, column, lanes_));
      }
    });
  }

  void pack_transposed(const Task& task, const Part& part) {
    builder_.for_each_index("pack", {task.panels, width_ / lanes_}, [&](const Shape& index) {
      const Dim first = (task.first_panel + index[0]) * width_ + index[1] * lanes_;
      std::vector<PrimExpr> columns(lanes_);
      for (int i = 0; i < lanes_; ++i) {
        const Dim column = builder_.let_index(min(first + i, axes_.columns - 1));
        columns[i] = builder_.let(loop::address(right_view_.pointer, right_at(task.group, part.start, column)));
      }
      builder_.for_each("square", ceil_div(part.length, lanes_), [&](const Dim& square) {
        const Dim k = square * lanes_;
        const PrimExpr mask = Lanes{lanes_, part.length - k}.mask();
        std::vector<PrimExpr> vectors(lanes_);
        for (int i = 0; i < lanes_; ++i) {
          builder_.prefetch(loop::address(columns[i], k + lanes_ * right_view_.strides.back()));
          vectors[i] = builder_.let(loop::load(columns[i], loop::ramp(k, 1, lanes_), mask));
        }
        transpose_vectors(builder_, vectors);
        for (int i = 0; i < lanes_; ++i) {
          const Dim place = (index[0] * part.pitch + k + i) * width_ + index[1] * lanes_;
          builder_.store(task.packed, loop::ramp(place, 1, lanes_), vectors[i]);
        }
      });
    });
  }

  /// Returns the start of each of a tile's rows, and their stride along the depth.
  std::pair<std::vector<PrimExpr>, Dim> left_rows(const Task& task, const Part& part, const Dim& first_row) {
    std::vector<PrimExpr> rows(height_);
    if (left_view_.strides.back() == 1) {
      for (int i = 0; i < height_; ++i) {
        const Dim row = builder_.let_index(min(first_row + i, axes_.rows() - 1));
        rows[i] = builder_.let(loop::address(left_view_.pointer, left_at(task.group, row, part.start)), "row");
      }
      return {rows, 1};
    }
    const Lanes lanes{row_lanes(), builder_.let_index(min(axes_.rows() - first_row, height_))};
    builder_.for_each("k", part.length, [&](const Dim& k) {
      const Dim place = left_at(task.group, first_row + lanes.lane(), part.start + k);
      const PrimExpr values = Evaluator(kernel_, lanes).load(left_view_.pointer, place);
      builder_.store(task.rows, loop::ramp(k * lanes.width, 1, lanes.width), values);
    });
    for (int i = 0; i < height_; ++i) rows[i] = loop::address(task.rows, Dim(i));
    return {rows, lanes.width};
  }

  void multiply(const Task& task, const Part& part, const Dim& first_row, const PrimExpr& all_sums) {
    const auto [rows, stride] = left_rows(task, part, first_row);
    builder_.for_each("panel", task.panels, [&](const Dim& number) {
      const Panel panel{builder_.let(loop::address(task.packed, number * part.pitch * width_), "panel"), width_, width_,
                        true};
      const PrimExpr sums = builder_.let(loop::address(all_sums, number * height_ * width_), "sums");
      // The panels share out the prefetching of the next tile's rows, however those are laid out.
      const Dim next_row = builder_.let_index(first_row + height_ + (height_ - 1 - number % height_));
      const PrimExpr next = builder_.let(
          loop::address(left_view_.pointer, left_at(task.group, next_row, part.start + number % kUnroll)), "next");
      Tile tile(kernel_, height_, width_, format_of(*kernel_.anchor()));
      const auto step = [&](const Dim& k) {
        builder_.fence();
        std::vector<PrimExpr> vectors(width_ / lanes_);
        for (std::int64_t i = 0; i < std::ssize(vectors); ++i)
          vectors[i] = builder_.let(panel.load(k, i * lanes_, lanes_), "b");
        tile.step(rows, k * stride, vectors);
      };
      builder_.for_each("k", part.length / kUnroll, [&](const Dim& group) {
        builder_.prefetch(loop::address(next, group * kUnroll * left_view_.strides.back()));
        builder_.prefetch(loop::address(sums, group * (height_ * width_ * kUnroll / longest_part_ + 1)));
        for (int i = 0; i < kUnroll; ++i) step(group * kUnroll + i);
      });
      builder_.for_range("k", part.length / kUnroll * kUnroll, part.length, step);
      builder_.branch(loop::less(Dim(0), part.start), [&] { tile.add_from(sums, width_); });
      tile.store_to(sums, width_);
    });
  }

  void finish(const Task& task, const Dim& first_row, const PrimExpr& sums) {
    const Dim rows = builder_.let_index(min(axes_.rows() - first_row, height_), "rows");
    builder_.for_each_index("finish", {rows, task.panels}, [&](const Shape& index) {
      const Dim first = builder_.let_index((task.first_panel + index[1]) * width_, "column");
      const Dim columns = builder_.let_index(min(axes_.columns - first, width_), "columns");
      for_each_vector(builder_, columns, lanes_, [&](const Dim& column, const Lanes& lanes) {
        const PrimExpr values =
            builder_.let(loop::load(sums, loop::ramp((index[1] * height_ + index[0]) * width_ + column, 1, lanes_)));
        Evaluator(kernel_).finish_anchor(axes_.result_index(task.group, first_row + index[0], first + column), values,
                                         lanes);
      });
    });
  }

  graph::Value left_;
  graph::Value right_;
  ElementType dtype_;
  ProductAxes axes_;
  Dim depth_;
  std::int64_t longest_part_;
  View left_view_;
  View right_view_;
  int height_ = 0;
  std::int64_t width_ = 0;
};

}  // namespace

bool gains_from_repacking(const Kernel& kernel) {
  const graph::Node& matmul = *kernel.anchor();
  const graph::Value right = matmul.inputs[1];
  if (right.stage() != graph::ValueStage::run || format_of(matmul).dot_group() > 1) return false;
  constexpr std::int64_t kFewestRows = 12;
  const std::int64_t bytes = kernel.typical(right.dim(-2)) * kernel.typical(right.dim(-1)) * size_of(right.dtype());
  return 4 * bytes > kernel.target().l2_bytes && kernel.typical(ProductAxes(matmul).rows()) >= kFewestRows;
}

std::string generate_repacking_matmul(Kernel& kernel) { return RepackingMatmul(kernel).generate(); }

}  // namespace planish::kernels
