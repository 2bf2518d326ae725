// Depthwise convolutions and pools. Vectors lie along the channels, and a register tile is some consecutive pixels of
// one output row, which share the input that they load. One vector of channels goes down several rows, so that the
// input that those rows share is still in L1.
#include "compiler/kernels/evaluator.h"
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
    if (node_.op == &ops::kConv) weights_ = kernel.operand(node_.inputs[1], Kernel::Need::contiguous_rows);
    // Besides the accumulators, registers hold a row of weights, an input, and two values for the epilogue.
    constexpr std::int64_t kMostPixels = 14;
    const std::int64_t most =
        std::clamp<std::int64_t>(kernel.target().vector_registers - window_.kernel[last_] - 3, 4, kMostPixels);
    tile_ = even_share(kernel.typical(width_), most);
  }

  std::string generate() {
    const Dim rows = product(row_axes());
    const std::int64_t height = choose_height();
    const Dim blocks = ceil_div(rows, height);
    const std::int64_t block_cycles = kernel_.typical(width_ * ceil_div(channels(), lanes_)) * window_.taps() * height;
    const std::int64_t blocks_per_task = ceil_div(kTaskCycles, block_cycles);
    const std::int64_t slices = choose_slices(kernel_.typical(blocks), block_cycles);
    const Dim slice = channels() / slices;
    builder_.for_threads("task", ceil_div(blocks, blocks_per_task) * slices, [&](const Dim& task, const Dim&) {
      const Dim first = builder_.let_index(task / slices) * blocks_per_task;
      const Dim first_channel = builder_.let_index(task % slices) * slice;
      builder_.for_range("block", first, min(first + blocks_per_task, blocks), [&](const Dim& block) {
        compute_block({block * height, builder_.let_index(min((block + 1) * height, rows)), first_channel, slice});
      });
    });
    return fmt::format("channelwise, tile {}x{}", tile_, lanes_);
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
    if (last_ == 0 || !weights_ || channels() % lanes_ != 0) return 1;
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
  /// otherwise done a pixel at a time.
  void compute_block(const RowBlock& block) {
    const std::int64_t tile_stride = tile_ * window_.strides[last_];
    const Dim padding = window_.pads_before[last_];
    const Dim interior_pixels = max((input_width() + padding - window_.span(last_)) / window_.strides[last_] + 1, 0);
    const Dim end = min(interior_pixels, width_) / tile_;
    const Dim begin = min(ceil_div(padding, tile_stride), end);
    const auto border = [&](const Dim& from, const Dim& to) {
      if (!from.is_constant() || !to.is_constant()) {
        builder_.for_range("x", from, to, [&](const Dim& x) { compute_tile(block, x, 1, false); });
        return;
      }
      for (std::int64_t x = from.constant(); x < to.constant(); x += tile_) {
        compute_tile(block, x, std::min(tile_, to.constant() - x), false);
      }
    };
    border(0, begin * tile_);
    builder_.for_range("tile", begin, end, [&](const Dim& tile) { compute_tile(block, tile * tile_, tile_, true); });
    border(end * tile_, width_);
  }

  void compute_tile(const RowBlock& block, const Dim& x, std::int64_t pixels, bool is_interior) {
    for_each_vector(builder_, block.channels, lanes_, [&](const Dim& channel, const Lanes& lanes) {
      builder_.for_range("row", block.first_row, block.end_row, [&](const Dim& number) {
        Shape index = unflatten(number, row_axes());
        for (Dim& position : index) position = builder_.let_index(position);
        compute_pixels(joined(index, {x, block.first_channel + channel}), pixels, lanes, is_interior);
      });
    });
  }

  void compute_pixels(Shape index, std::int64_t pixels, const Lanes& lanes, bool is_interior) {
    std::vector<PrimExpr> accumulators(pixels);
    for (PrimExpr& accumulator : accumulators)
      accumulator = builder_.mutable_variable(identity_of(kind_, {ElementType::f32, lanes.width}), "total");
    for_each_outer_tap(index, {}, [&](const Shape& tap) {
      add_window_row(window_.source(index, joined(tap, {0})), tap, lanes, is_interior, accumulators);
    });
    Evaluator epilogue(kernel_);
    for (const PrimExpr& accumulator : accumulators) {
      epilogue.finish_anchor(index, accumulator, lanes);
      index[last_ + 1] = index[last_ + 1] + 1;
    }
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

  void add_window_row(const Shape& source, const Shape& outer_tap, const Lanes& lanes, bool is_interior,
                      const std::vector<PrimExpr>& accumulators) {
    const auto vector_at = [&](const PrimExpr& pointer, const Dim& position) {
      return builder_.let(loop::load(pointer, loop::ramp(position, 1, lanes.width), lanes.mask()));
    };
    std::vector<PrimExpr> weights;
    std::map<std::int64_t, std::vector<std::pair<std::size_t, std::int64_t>>> readers;  // Pixel and tap, by column.
    for (std::int64_t k = 0; k < window_.kernel[last_]; ++k) {
      if (weights_) {
        const Dim position = weights_->at(joined(outer_tap, {k, 0, source.back()}));
        // Each tap's weights are a short stream from beyond L2, which the hardware prefetcher does not pick up.
        constexpr std::int64_t kFloatsAhead = 32;
        builder_.prefetch(loop::address(weights_->pointer, position + kFloatsAhead), true);
        weights.push_back(vector_at(weights_->pointer, position));
      }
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
  std::optional<View> weights_;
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
