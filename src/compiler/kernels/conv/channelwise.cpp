// Pools, and convolutions that are depthwise, have narrow groups, or have very few filters. Vectors lie along the
// input's channels, and a register tile is some consecutive pixels of one output row, which share the input that they
// load. One vector of channels goes down several rows, so that the input that those rows share is still in L1.
#include "compiler/kernels/conv/channelwise_weights.h"
#include "compiler/kernels/generators.h"
#include "ir/graph/ops.h"

namespace planish::kernels {

using graph::Reduction;
using loop::PrimExpr;

namespace {

/// The window's last axis is unrolled.
constexpr std::int64_t kWidestWindow = 32;

class Channelwise : KernelWriter {
 public:
  explicit Channelwise(Kernel& kernel)
      : KernelWriter(kernel),
        node_(*kernel.anchor()),
        window_(node_.get(graph::kWindowAttr)),
        last_(window_.rank() - 1),
        kind_(node_.op == &ops::kPool ? node_.get(graph::kReductionAttr) : Reduction::sum),
        input_(kernel.operand(node_.inputs[0], Kernel::Need::contiguous_rows)),
        width_(node_.output().dim(-2)) {
    if (node_.op == &ops::kConv) {
      weights_.emplace(kernel, node_);
      sums_channels_ = node_.get(ops::kGroupsAttr) == 1;
      if (!sums_channels_) group_ = static_cast<int>(node_.inputs[1].dim(-2).constant());
    }
    // A vector holds whole groups, even if that takes several registers.
    lanes_ = std::max(lanes_, group_);
    const int vectors = kernel.target().vector_registers * kernel.lanes() / lanes_;
    // Besides the accumulators, registers hold a row of weights, an input, and two values for the epilogue.
    constexpr std::int64_t kMostPixels = 14;
    const std::int64_t most = std::clamp<std::int64_t>(vectors - window_.kernel[last_] - 3, 4, kMostPixels);
    tile_ = even_share(kernel.typical(width_), most);
  }

  std::string generate() {
    const Dim rows = product(row_axes());
    const std::int64_t height = choose_height();
    const Dim blocks = ceil_div(rows, height);
    const Dim vectors = ceil_div(node_.inputs[0].dim(-1), lanes_) * (sums_channels_ ? channels() : group_);
    const std::int64_t pixel_cycles = kernel_.typical(vectors) * window_.taps() * height;
    const std::int64_t block_cycles = kernel_.typical(width_) * pixel_cycles;
    const std::int64_t blocks_per_task = ceil_div(kTaskCycles, block_cycles);
    // A signal has only one row, so threads share that out in pieces.
    constexpr std::int64_t kFewestTilesInPiece = 8;
    const std::int64_t piece_length = std::max(ceil_div(kTaskCycles, pixel_cycles), kFewestTilesInPiece * tile_);
    const Dim pieces = last_ == 0 ? builder_.let_index(max(width_ / piece_length, 1), "pieces") : 1;
    const std::int64_t usual_pieces =
        last_ == 0 ? std::max<std::int64_t>(kernel_.typical(width_) / piece_length, 1) : 1;
    const std::int64_t slices = choose_slices(kernel_.typical(blocks) * usual_pieces, block_cycles / usual_pieces);
    const Dim slice = channels() / slices;
    const Shape tasks{ceil_div(blocks, blocks_per_task), pieces, slices};
    builder_.for_threads("task", product(tasks), [&](const Dim& number, const Dim& /*worker*/) {
      const Shape task = split_number(builder_, number, tasks);
      const Dim first = builder_.let_index(task[0]) * blocks_per_task;
      const Dim piece = builder_.let_index(task[1]);
      const Dim first_channel = builder_.let_index(task[2]) * slice;
      builder_.for_range("block", first, min(first + blocks_per_task, blocks), [&](const Dim& block) {
        compute_block({block * height, builder_.let_index(min((block + 1) * height, rows)), first_channel, slice},
                      piece, pieces);
      });
    });
    if (sums_channels_) return fmt::format("channelwise, tile {}x{}, summed", tile_, lanes_);
    return fmt::format("channelwise, tile {}x{}{}", tile_, lanes_,
                       group_ > 1 ? fmt::format(", {} rotations", group_) : "");
  }

 private:
  struct RowBlock {
    Dim first_row;
    Dim end_row;
    Dim first_channel;
    Dim channels;
  };

  std::int64_t choose_height() {
    // Pools, and channels that leave a partial vector, measure no faster with several rows at a time, which would also
    // leave the threads fewer tasks.
    if (last_ == 0 || !weights_ || (channels() % lanes_ != 0 && group_ == 1)) return 1;
    const std::int64_t rows = std::max<std::int64_t>(kernel_.typical(node_.output().dim(-3)), 1);
    return even_share(rows, kernel_.choose(kDepthwiseRowsKnob, 8, {4, 16, 1}));
  }

  /// Into how many slices to cut the channels. A small image has too few blocks of rows to keep the threads busy.
  std::int64_t choose_slices(std::int64_t blocks, std::int64_t block_cycles) const {
    constexpr std::int64_t kEnoughTasks = 16;
    std::int64_t slices = std::min(kEnoughTasks / std::max<std::int64_t>(blocks, 1), block_cycles / kTaskCycles);
    while (slices > 1 && channels() % (slices * lanes_) != 0) --slices;
    return std::max<std::int64_t>(slices, 1);
  }

  /// Tiles that cannot touch the padding share a loop. The others are generated one by one if the width is known, and
  /// otherwise share a second loop.
  void compute_block(const RowBlock& block, const Dim& piece, const Dim& pieces) {
    const std::int64_t tile_stride = tile_ * window_.strides[last_];
    const Dim padding = window_.pads_before[last_];
    const Dim interior_pixels = max((input_width() + padding - window_.span(last_)) / window_.strides[last_] + 1, 0);
    const Dim end = min(interior_pixels, width_) / tile_;
    const Dim begin = min(ceil_div(padding, tile_stride), end);
    const auto border = [&](const Dim& from, const Dim& to) {
      for (std::int64_t x = from.constant(); x < to.constant(); x += tile_) {
        compute_tile(block, x, std::min(tile_, to.constant() - x), false);
      }
    };
    const auto start_of = [&](const Dim& number) { return begin + (end - begin) * number / pieces; };
    const bool is_known = begin.is_constant() && end.is_constant() && width_.is_constant();
    builder_.branch(loop::less(piece, Dim(1)), [&] {
      if (is_known) {
        border(0, begin * tile_);
        return;
      }
      const Dim skipped = builder_.let_index(end - begin, "interior");
      builder_.for_each("border", ceil_div(width_, tile_) - skipped, [&](const Dim& number) {
        const Dim tile = builder_.let_index(select(Condition::less(number, begin), number, number + skipped));
        compute_tile(block, tile * tile_, tile_, false);
      });
    });
    builder_.for_range("tile", start_of(piece), start_of(piece + 1),
                       [&](const Dim& tile) { compute_tile(block, tile * tile_, tile_, true); });
    if (is_known) builder_.branch(loop::less(pieces - 2, piece), [&] { border(end * tile_, width_); });
  }

  /// Applies the epilogue to the pixels from `index` on. A border's tile may reach beyond a row of unknown width.
  void finish_pixels(Shape index, const std::vector<PrimExpr>& totals, const Lanes& lanes, bool is_interior) {
    Evaluator epilogue(kernel_);
    for (const PrimExpr& total : totals) {
      const PrimExpr is_inside = is_interior ? loop::boolean(true) : loop::less(index[last_ + 1], width_);
      if (is_inside.known_truth() == true) {
        epilogue.finish_anchor(index, total, lanes);
      } else {
        builder_.branch(is_inside, [&] { Evaluator(kernel_).finish_anchor(index, total, lanes); });
      }
      index[last_ + 1] += 1;
    }
  }

  void compute_tile(const RowBlock& block, const Dim& x, std::int64_t pixels, bool is_interior) {
    for_each_vector(builder_, block.channels, sums_channels_ ? 1 : lanes_, [&](const Dim& channel, const Lanes& lanes) {
      builder_.for_range("row", block.first_row, block.end_row, [&](const Dim& number) {
        Shape index = unflatten(number, row_axes());
        for (Dim& position : index) position = builder_.let_index(position);
        index = joined(index, {x, block.first_channel + channel});
        sums_channels_ ? compute_filter(index, pixels, is_interior) : compute_pixels(index, pixels, lanes, is_interior);
      });
    });
  }

  std::vector<PrimExpr> new_accumulators(std::int64_t pixels) {
    std::vector<PrimExpr> accumulators(pixels);
    for (PrimExpr& accumulator : accumulators)
      accumulator = builder_.mutable_variable(identity_of(kind_, {ElementType::f32, lanes_}), "total");
    return accumulators;
  }

  /// One filter over all the input's channels, whose lanes are summed at the end.
  void compute_filter(const Shape& index, std::int64_t pixels, bool is_interior) {
    const std::vector<PrimExpr> accumulators = new_accumulators(pixels);
    for_each_vector(builder_, node_.inputs[0].dim(-1), lanes_, [&](const Dim& channel, const Lanes& lanes) {
      for_each_outer_tap(index, {}, [&](const Shape& tap) {
        const Shape source = window_.source(joined(leading_axes(index), {channel}), joined(tap, {0}));
        add_window_row(source, index.back(), tap, lanes, is_interior, accumulators);
      });
    });
    std::vector<PrimExpr> totals = accumulators;
    for (PrimExpr& total : totals) total = builder_.let(loop::horizontal_add(total));
    finish_pixels(index, totals, {}, is_interior);
  }

  void compute_pixels(const Shape& index, std::int64_t pixels, const Lanes& lanes, bool is_interior) {
    // A small filter leaves too little arithmetic to hide the cache misses of its stores.
    constexpr std::int64_t kFewTaps = 9;
    if (weights_ && window_.taps() * group_ <= kFewTaps) {
      const View& output = kernel_.output();
      for (std::int64_t pixel = 0; pixel < pixels; ++pixel)
        builder_.prefetch(loop::address(output.pointer, output.at(index) + pixel * output.strides[last_ + 1]), true);
    }
    const std::vector<PrimExpr> accumulators = new_accumulators(pixels);
    builder_.for_each("pass", group_, [&](const Dim& pass) {
      for_each_outer_tap(index, {}, [&](const Shape& tap) {
        add_window_row(window_.source(index, joined(tap, {0})), pass, tap, lanes, is_interior, accumulators);
      });
      const auto next_lane = [&](int lane) { return lane / group_ * group_ + (lane + 1) % group_; };
      for (std::int64_t pixel = 0; pixel < pixels && group_ > 1; ++pixel)
        builder_.assign(accumulators[pixel], loop::shuffle({accumulators[pixel]}, lanes.width, next_lane));
    });
    finish_pixels(index, accumulators, lanes, is_interior);
  }

  /// Loops over the taps on all axes but the last, leaving out those in the padding.
  void for_each_outer_tap(const Shape& row, const Shape& tap, const std::function<void(const Shape&)>& body) {
    const int axis = static_cast<int>(tap.size());
    if (axis == last_) {
      body(tap);
      return;
    }
    const Dim start = window_.source(axis, row[axis + 1], 0);
    const Dim begin = max(ceil_div(0 - start, window_.dilations[axis]), 0);
    const Dim end = min(ceil_div(node_.inputs[0].dim(axis + 1) - start, window_.dilations[axis]), window_.kernel[axis]);
    builder_.for_range("tap", begin, end,
                       [&](const Dim& position) { for_each_outer_tap(row, joined(tap, {position}), body); });
  }

  void add_window_row(const Shape& source, const Dim& pass, const Shape& outer_tap, const Lanes& lanes,
                      bool is_interior, const std::vector<PrimExpr>& accumulators) {
    const auto vector_at = [&](const PrimExpr& pointer, const Dim& position) {
      return builder_.let(loop::load(pointer, loop::ramp(position, 1, lanes.width), lanes.mask()));
    };
    std::vector<PrimExpr> weights;
    std::map<std::int64_t, std::vector<std::pair<std::size_t, std::int64_t>>> readers;  // Pixel and tap, by column.
    for (std::int64_t k = 0; k < window_.kernel[last_]; ++k) {
      if (weights_) weights.push_back(weights_->load(pass, joined(outer_tap, {k}), source.back(), lanes));
      for (std::int64_t pixel = 0; pixel < std::ssize(accumulators); ++pixel) {
        readers[pixel * window_.strides[last_] + k * window_.dilations[last_]].emplace_back(pixel, k);
      }
    }
    const PrimExpr start = builder_.let(input_.address(source), "start");
    for (const auto& [column, uses] : readers) {
      const PrimExpr inside =
          is_interior ? loop::boolean(true) : loop::in_range(source[last_ + 1] + column, input_width());
      builder_.branch(inside, [&] {
        const PrimExpr value = vector_at(start, input_.strides[last_ + 1] * column);
        for (const auto& [pixel, k] : uses) {
          const PrimExpr& accumulator = accumulators[pixel];
          builder_.assign(accumulator, weights_ ? loop::multiply_add(value, weights[k], accumulator)
                                                : combine(kind_, accumulator, value));
        }
      });
    }
  }

  Shape row_axes() const { return {node_.types[0].shape.begin(), node_.types[0].shape.end() - 2}; }
  const Dim& channels() const { return node_.output().dim(-1); }
  const Dim& input_width() const { return node_.inputs[0].dim(-2); }

  const graph::Node& node_;
  const graph::Window& window_;
  int last_;
  Reduction kind_;
  View input_;
  std::optional<ChannelwiseWeights> weights_;
  int group_ = 1;               ///< The channels of a narrow group.
  bool sums_channels_ = false;  ///< For very few filters.
  Dim width_;
  std::int64_t tile_;
};

}  // namespace

bool suits_channelwise(const graph::Node& node) {
  if (node.op != &ops::kPool && (node.op != &ops::kConv || !ops::is_depthwise(node))) return false;
  return node.get(graph::kWindowAttr).kernel.back() <= kWidestWindow;
}

std::string generate_channelwise(Kernel& kernel) { return Channelwise(kernel).generate(); }

}  // namespace planish::kernels
