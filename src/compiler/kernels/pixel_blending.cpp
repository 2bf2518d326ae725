// Resampling an image whose channels are last, with vectors along the channels. For each row of the result, a thread
// first blends the input's rows into one, and then blends the pixels of that.
#include "compiler/kernels/evaluator.h"
#include "compiler/kernels/generators.h"
#include "compiler/kernels/resampling.h"
#include "ir/graph/resample.h"

namespace planish::kernels {
namespace {

using graph::Value;
using loop::PrimExpr;

/// The weighted sum for one output of a resampled axis. A few taps are looked up once, and stay in registers.
class TapSum {
 public:
  /// Position i of the axis is at `pointer` plus `i * stride`.
  TapSum(Kernel& kernel, const ops::ResampleTaps& axis, Dim output, PrimExpr pointer, Dim stride)
      : kernel_(kernel),
        axis_(axis),
        output_(std::move(output)),
        pointer_(std::move(pointer)),
        stride_(std::move(stride)) {
    constexpr std::int64_t kMostInRegisters = 4;
    const bool are_few = axis.count.is_constant() && axis.count.constant() <= kMostInRegisters;
    for (std::int64_t tap = 0; tap < (are_few ? axis.count.constant() : 1); ++tap) known_.push_back(look_up(tap));
  }

  /// The sum for the elements at `offset` from each tap.
  PrimExpr at(const Dim& offset, const Lanes& lanes) const {
    loop::Builder& builder = kernel_.builder();
    const auto read = [&](const Tap& tap) {
      return loop::cast(Evaluator(kernel_, lanes).load(tap.source, offset), tap.weight.type().element);
    };
    PrimExpr sum = builder.mutable_variable(loop::splat(read(known_[0]) * known_[0].weight, lanes.width), "sum");
    const auto add = [&](const Tap& tap) { builder.assign(sum, sum + read(tap) * tap.weight); };
    std::for_each(known_.begin() + 1, known_.end(), add);
    builder.for_range("tap", std::ssize(known_), axis_.count, [&](const Dim& tap) { add(look_up(tap)); });
    return sum;
  }

 private:
  struct Tap {
    PrimExpr source;
    PrimExpr weight;
  };

  Tap look_up(const Dim& tap) const {
    Evaluator evaluator(kernel_);
    const Shape entry = axis_.entry(tap, output_);
    const Dim position = evaluator.read_position(axis_.positions, entry, kernel_.anchor()->inputs[0].dim(axis_.axis));
    return {kernel_.builder().let(loop::address(pointer_, position * stride_)), evaluator.read(axis_.weights, entry)};
  }

  Kernel& kernel_;
  const ops::ResampleTaps& axis_;
  Dim output_;
  PrimExpr pointer_;
  Dim stride_;
  std::vector<Tap> known_;
};

}  // namespace

bool blends_whole_pixels(const Kernel& kernel) {
  const graph::Node* node = kernel.anchor();
  if (!node || node->op != &ops::kResample || product(node->inputs[0].shape()) == 0) return false;
  const std::vector<ops::ResampleTaps> axes = ops::ResampleTaps::of(*node);
  const int rank = node->output().rank();
  return axes.size() == 2 && axes[0].weights && axes[0].axis == rank - 3 && axes[1].axis == rank - 2;
}

std::string generate_pixel_blending(Kernel& kernel) {
  loop::Builder& builder = kernel.builder();
  const Value x = kernel.anchor()->inputs[0];
  const Value y = kernel.anchor()->output();
  const std::vector<ops::ResampleTaps> axes = ops::ResampleTaps::of(*kernel.anchor());
  const ops::ResampleTaps& down = axes[0];
  const ops::ResampleTaps& across = axes[1];
  const View view = kernel.operand(x, Kernel::Need::contiguous_rows);
  const Dim& channels = x.dim(-1);
  const Shape row_axes(y.shape().begin(), y.shape().end() - 2);
  const std::int64_t per_task = ceil_div(4 * kTaskCycles, kernel.typical(y.dim(-2) * channels));
  // An empty result may come from an empty operand, which has nothing to read.
  const Dim rows = product(row_axes) * min(y.dim(-2), 1);
  for_each_in_tasks(builder, rows, per_task, [&](const Dim& number, const Dim& worker) {
    const Shape row = split_number(builder, number, row_axes);
    const PrimExpr blended = kernel.scratch(x.dim(-2) * channels, worker, y.dtype());
    const TapSum of_rows(kernel, down, row.back(), builder.let(view.address(joined(leading_axes(row), {0, 0, 0}))),
                         view.strides[down.axis]);
    builder.for_each("pixel", x.dim(-2), [&](const Dim& pixel) {
      for_each_vector(builder, channels, kernel.lanes(), [&](const Dim& first, const Lanes& lanes) {
        const Dim channel = first + lanes.lane();
        const PrimExpr sum = of_rows.at(pixel * view.strides[across.axis] + channel, lanes);
        Evaluator(kernel, lanes).store(blended, pixel * channels + channel, sum);
      });
    });
    builder.for_each("pixel", y.dim(-2), [&](const Dim& pixel) {
      const TapSum of_pixels(kernel, across, pixel, blended, channels);
      for_each_vector(builder, channels, kernel.lanes(), [&](const Dim& first, const Lanes& lanes) {
        Evaluator(kernel).finish_anchor(joined(row, {pixel, first}), of_pixels.at(first + lanes.lane(), lanes), lanes);
      });
    });
  });
  return "rows, then pixels";
}

}  // namespace planish::kernels
