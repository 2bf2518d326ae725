// A convolution as a product whose rows are output pixels, read in place: nothing is unfolded in memory.
#include "graph/ops.h"
#include "kernels/generators.h"
#include "kernels/product.h"

namespace planish::kernels {

using loop::Expr;

namespace {

class DirectConv {
 public:
  explicit DirectConv(Kernel& kernel)
      : kernel_(kernel),
        builder_(kernel.builder()),
        node_(*kernel.anchor()),
        window_(node_.get<graph::Window>("window")),
        groups_(node_.get<std::int64_t>("groups")),
        channels_(node_.inputs[1].dim(-2)),
        columns_(node_.inputs[1].dim(-1) / groups_),
        pixels_(node_.types[0].shape.begin(), node_.types[0].shape.end() - 1),
        input_(kernel.operand(node_.inputs[0],
                              window_.is_padded() ? Kernel::Need::contiguous_rows : Kernel::Need::any_strides)) {}

  Product as_product() {
    const graph::Value weights = ops::reshape(node_.inputs[1], {window_.taps() * channels_, groups_, columns_});
    return {
        .groups = groups_,
        .rows = product(pixels_),
        .right = ops::transpose(weights, {1, 0, 2}),
        .floats_per_row = channels_ * std::min(window_.taps(), element_count(window_.strides)),
        .accumulate =
            std::bind_front(window_.is_padded() ? &DirectConv::accumulate_padded : &DirectConv::accumulate, this),
        .result_index = std::bind_front(&DirectConv::result_index, this),
    };
  }

 private:
  Shape result_index(const Dim& group, const Dim& row, const Dim& column) const {
    Shape index = unflatten(row, pixels_);
    index.push_back(group * columns_ + column);
    return index;
  }

  /// The input index of an output pixel's first tap.
  Shape corner(const Dim& group, const Dim& row) const {
    Shape index = unflatten(row, pixels_);
    index.push_back(group * channels_);
    return window_.source(index, Shape(window_.rank(), 0));
  }

  Shape tap_strides() const {
    Shape strides;
    for (int axis = 0; axis < window_.rank(); ++axis)
      strides.push_back(input_.strides[axis + 1] * window_.dilations[axis]);
    return strides;
  }

  void accumulate(Tile& tile, const Dim& group, const Dim& first_row, const Panel& panel, const Lookahead& lookahead) {
    std::vector<Expr> rows(tile.rows());
    for (int row = 0; row < tile.rows(); ++row)
      rows[row] = builder_.let(input_.address(corner(group, first_row + row)), "row");
    Depth depth{window_.kernel_shape(), tap_strides()};
    depth.extents.push_back(channels_);
    depth.strides.push_back(input_.strides.back());
    tile.accumulate(rows, depth, panel, lookahead);
  }

  /// For each tap, a row that falls in the padding is pointed at zeros.
  void accumulate_padded(Tile& tile, const Dim& group, const Dim& first_row, const Panel& panel,
                         const Lookahead& lookahead) {
    const Expr zeros = kernel_.zeros(channels_.constant(), node_.types[0].dtype);
    std::vector<Shape> corners;
    std::vector<Expr> starts;
    for (int row = 0; row < tile.rows(); ++row) {
      corners.push_back(corner(group, first_row + row));
      starts.push_back(builder_.let(input_.address(corners.back()), "corner"));
      for (Dim& position : std::span(corners.back()).subspan(1, window_.rank()))
        position = builder_.let_index(position);
    }
    builder_.for_each_index("tap", window_.kernel_shape(), [&](const Shape& tap) {
      std::vector<Expr> rows;
      for (int row = 0; row < tile.rows(); ++row) {
        Expr pointer = loop::address(starts[row], dot(tap, tap_strides()));
        for (int axis = 0; axis < window_.rank(); ++axis) {
          const Dim position = corners[row][axis + 1] + tap[axis] * window_.dilations[axis];
          pointer = loop::select(loop::in_range(position, node_.inputs[0].dim(axis + 1)), pointer, zeros);
        }
        rows.push_back(builder_.let(pointer, "row"));
      }
      const Dim done = dot(tap, dense_strides(window_.kernel_shape())) * channels_;
      tile.accumulate(rows, {{channels_}, {1}}, panel.advanced(done), lookahead.advanced(done));
    });
  }

  Kernel& kernel_;
  loop::Builder& builder_;
  const graph::Node& node_;
  const graph::Window& window_;
  std::int64_t groups_;
  Dim channels_;  ///< Of one group's input.
  Dim columns_;   ///< Of one group's output.
  Shape pixels_;
  View input_;
};

}  // namespace

std::string generate_direct_conv(Kernel& kernel) {
  DirectConv conv(kernel);
  return "direct, " + generate_product(kernel, conv.as_product());
}

}  // namespace planish::kernels
