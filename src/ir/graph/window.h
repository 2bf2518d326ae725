#pragma once

#include "base/dim.h"
#include "base/tensor.h"

namespace planish::graph {

class Graph;

/// How a convolution or a pool slides over the spatial axes of [batch, spatial..., channels]. One entry an axis.
struct Window {
  Extents kernel;
  Extents strides;
  Extents dilations;
  Shape pads_before;
  Shape pads_after;

  /// The same stride and padding on every axis and side.
  static Window square(int rank, std::int64_t size, std::int64_t stride = 1, std::int64_t padding = 0);

  int rank() const { return static_cast<int>(kernel.size()); }
  std::int64_t taps() const { return element_count(kernel); }
  Shape kernel_shape() const { return {kernel.begin(), kernel.end()}; }
  Dim span(int axis) const { return Dim(kernel[axis] - 1) * dilations[axis] + 1; }
  bool is_padded() const;

  /// The input position that `tap` reads for the output position `at`. It may lie in the padding.
  Dim source(int axis, const Dim& at, const Dim& tap) const {
    return at * strides[axis] + tap * dilations[axis] - pads_before[axis];
  }
  /// The same on all axes of a whole index, whose batch and channel pass through.
  Shape source(Shape index, const Shape& tap) const;

  /// Throws UserError unless it is well formed, and has the axes for an input of this rank.
  void check(std::size_t input_rank) const;
  /// Checks the window against `input`, and gives the result's shape, with the input's channels.
  Shape output_shape(Graph& graph, const Shape& input) const;

  /// "3x3 stride 2x2 pad 1,1/1,1", leaving out what is default.
  std::string str() const;
};

/// Calls `visit(output pixel, tap, input pixel)` for each tap, with input pixel -1 in the padding. Pixels are numbered
/// row-major over all axes but the channels.
void for_each_tap(const Window& window, const Extents& input, const Extents& output, const SizeValues& sizes,
                  const std::function<void(std::int64_t, std::int64_t, std::int64_t)>& visit);

}  // namespace planish::graph
