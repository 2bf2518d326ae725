#include "compiler/kernels/conv/channelwise_weights.h"

#include "ir/graph/narrow_groups.h"
#include "ir/graph/ops.h"

namespace planish::kernels {

using graph::Value;

namespace {

constexpr std::int64_t kLineChannels = kCacheLineBytes / 4;

/// Rolls row i of each square matrix to the left by i, one bit of i at a time. Unlike a gather, slices and concats can
/// be undone when a parameter file is read.
Value skewed(Value squares) {
  const Shape shape = squares.shape();
  const std::int64_t size = shape.back().constant();
  for (std::int64_t bit = 1; bit < size; bit *= 2) {
    const Value halves = ops::reshape(squares, {product(shape) / (2 * bit * size), 2, bit, size});
    const Value upper = ops::slice(halves, 1, 1, 1);
    const Value rolled = ops::concat({ops::slice(upper, 3, bit, size - bit), ops::slice(upper, 3, 0, bit)}, 3);
    squares = ops::concat({ops::slice(halves, 1, 0, 1), rolled}, 1);
  }
  return ops::reshape(squares, shape);
}

/// From [taps..., input of the group, output] to [pass, tap, input]. In a group, pass p multiplies each input by its
/// weight for the output that lies p lanes on, where the remaining rotations take the product.
Value as_passes(Value weights, std::int64_t groups) {
  const std::int64_t size = weights.dim(-2).constant();
  const Dim taps = product(weights.shape(), 0, weights.rank() - 2);
  if (groups == 1) return ops::transpose(ops::reshape(weights, {taps, size, weights.dim(-1)}), {2, 0, 1});
  const Value squares = ops::transpose(ops::reshape(weights, {taps, size, groups, size}), {0, 2, 1, 3});
  return ops::reshape(ops::transpose(skewed(squares), {3, 0, 1, 2}), {size, taps, weights.dim(-1)});
}

Value in_lines(Value weights, std::int64_t groups) {
  const Value passes = as_passes(weights, groups);
  const Dim lines = ceil_div(passes.dim(2), kLineChannels);
  const Value padded =
      ops::pad(passes, {0, 0, 0}, {0, 0, lines * kLineChannels - passes.dim(2)}, ops::scalar_like(weights, 0));
  const Value cut = ops::reshape(padded, {passes.dim(0), passes.dim(1), lines, kLineChannels});
  Shape shape = joined({lines, passes.dim(0)}, leading_axes(weights.shape()));
  shape.back() = kLineChannels;
  return ops::reshape(ops::transpose(cut, {2, 0, 1, 3}), shape);
}

/// Compares the instructions for one pixel: a pass for each filter, against a product's one vector of filters.
bool has_few_filters(const graph::Node& conv, int lanes) {
  constexpr std::int64_t kSumAndEpilogue = 16;
  constexpr std::int64_t kWidestFilter = 9;
  const Value weights = conv.inputs[1];
  const graph::Window& window = conv.get(graph::kWindowAttr);
  if (conv.get(ops::kGroupsAttr) != 1 || weights.dtype() != ElementType::f32 ||
      weights.stage() == graph::ValueStage::run || window.kernel.back() > kWidestFilter)
    return false;
  const std::int64_t channels = weights.dim(-2).constant();
  const std::int64_t pass = window.taps() * ceil_div(channels, lanes) + kSumAndEpilogue;
  return channels >= kLineChannels && 2 * weights.dim(-1).constant() * pass <= window.taps() * channels;
}

}  // namespace

bool suits_depthwise_passes(const graph::Node& conv, const KernelOptions& options) {
  // Leaving out a tap in the padding changes the result if its weight is infinite, since zero times that is NaN.
  if (conv.op != &ops::kConv || (options.exact && conv.get(graph::kWindowAttr).is_padded())) return false;
  // All CPUs of a library read the same weights, so the one with the narrowest vectors decides.
  const int lanes = std::ranges::min(options.packing_target().cpus(), {}, &Target::vector_bytes)->float_lanes();
  return ops::has_narrow_groups(conv) || ops::has_narrow_groups(conv, lanes) || has_few_filters(conv, lanes);
}

ChannelwiseWeights::ChannelwiseWeights(Kernel& kernel, const graph::Node& conv)
    : KernelWriter(kernel),
      is_packed_(!ops::is_depthwise(conv) ||
                 (conv.inputs[1].stage() != graph::ValueStage::run && !kernel.options().small)),
      view_(kernel.operand(is_packed_ ? in_lines(conv.inputs[1], conv.get(ops::kGroupsAttr)) : conv.inputs[1],
                           Kernel::Need::contiguous_rows)) {}

loop::PrimExpr ChannelwiseWeights::load(const Dim& pass, const Shape& tap, const Dim& channel,
                                        const Lanes& lanes) const {
  const Dim position =
      view_.at(is_packed_ ? joined(joined({channel / kLineChannels, pass}, tap), {channel % kLineChannels})
                          : joined(tap, {0, channel}));
  // The weights come from beyond L2, in streams too short for the hardware prefetcher.
  const Dim ahead = is_packed_ ? view_.strides[0] : 2 * kLineChannels;
  builder_.prefetch(loop::address(view_.pointer, position + ahead), !is_packed_);
  return builder_.let(
      loop::load(view_.pointer, loop::ramp(position, 1, lanes.width), is_packed_ ? loop::PrimExpr() : lanes.mask()));
}

}  // namespace planish::kernels
