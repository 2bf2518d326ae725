// A direct convolution: a matrix product whose rows are output pixels. The microkernel reads the input where it lies,
// so there is no im2col buffer.
#include "base/error.h"
#include "compiler/kernels/gemm/product.h"
#include "compiler/kernels/generators.h"
#include "ir/graph/ops.h"

namespace planish::kernels {

using loop::PrimExpr;

namespace {

class DirectConv : KernelWriter {
 public:
  explicit DirectConv(Kernel& kernel)
      : KernelWriter(kernel),
        node_(*kernel.anchor()),
        window_(node_.get(graph::kWindowAttr)),
        axes_(node_),
        dot_group_(format_of(node_).dot_group()),
        channels_(node_.inputs[1].dim(-2)),
        depth_(ceil_div(channels_, dot_group_)),
        input_(input_view()) {}

  Product as_product() {
    const graph::Value weights = ops::reshape(dot_group_ > 1 ? as_dot_groups(node_.inputs[1]) : node_.inputs[1],
                                              {window_.taps() * depth_, axes_.groups(), axes_.columns});
    Product product{
        .axes = axes_,
        .right = ops::transpose(weights, {1, 0, 2}),
        .dot_groups_per_row = depth_ * std::min(window_.taps(), element_count(window_.strides)),
        .accumulate =
            [this](Tile& tile, const TilePass& pass) {
              window_.is_padded() || pass.parts > 1 ? accumulate_by_tap(tile, pass) : accumulate(tile, pass);
            },
        .segments = input_.strides.back() == 1 ? window_.taps() : 0,
        .row_pitch = window_.rank() > 0 ? input_.strides[window_.rank()] * window_.strides.back() : 0,
    };
    product.segment_start = std::bind_front(&DirectConv::tap_start, this);
    if (share_of_taps_computed(node_) < 1) product.has_segment = std::bind_front(&DirectConv::is_inside, this);
    return product;
  }

 private:
  View input_view() {
    if (channels_ % dot_group_ != 0) return gathered_into_dot_groups();
    const bool reads_rows = window_.is_padded() || dot_group_ > 1;
    return kernel_.operand(node_.inputs[0], reads_rows ? Kernel::Need::contiguous_rows : Kernel::Need::any_strides);
  }

  /// A picture's few channels do not fill their last dot group, and mostly come as planes. This copies them into planes
  /// of dot groups.
  View gathered_into_dot_groups() {
    PLANISH_CHECK(axes_.groups() == 1 && !window_.is_padded());
    const graph::Value x = node_.inputs[0];
    const Shape pixels = leading_axes(x.shape());
    const Shape rows = leading_axes(pixels);
    const Dim plane = product(pixels);
    const PrimExpr planes = kernel_.scratch(depth_ * plane, 0, ElementType::u32);
    const int bytes = size_of(x.dtype());
    const auto gather = [&](const Dim& row, const Dim& first, const Lanes& lanes) {
      Evaluator evaluator(kernel_, lanes);
      std::vector<PrimExpr> gathered(depth_.constant(), loop::literal({ElementType::u32, lanes.width}, 0));
      for (std::int64_t channel = 0; channel < channels_.constant(); ++channel) {
        const PrimExpr number = evaluator.read(x, joined(unflatten(row, rows), {first + lanes.lane(), channel}));
        const PrimExpr bits = loop::bit_cast(number, {bytes == 1 ? ElementType::u8 : ElementType::u16, number.lanes()});
        const PrimExpr shift = loop::integer_literal({ElementType::u32}, channel % dot_group_ * 8 * bytes);
        gathered[channel / dot_group_] =
            gathered[channel / dot_group_] | loop::shift_left(loop::cast(bits, ElementType::u32), shift);
      }
      for (std::int64_t k = 0; k < depth_.constant(); ++k)
        evaluator.store(planes, plane * k + row * pixels.back() + first + lanes.lane(), gathered[k]);
    };
    const std::int64_t per_task = ceil_div(kTaskCycles, kernel_.typical(pixels.back()));
    for_each_in_tasks(builder_, product(rows), per_task, [&](const Dim& row, const Dim& /*worker*/) {
      for_each_vector(builder_, pixels.back(), lanes_, std::bind_front(gather, row));
    });
    View view{loop::bit_cast(planes, loop::Type::pointer_to(x.dtype())), 0, dense_strides(pixels)};
    for (Dim& stride : view.strides) stride *= dot_group_;
    view.strides.push_back(plane);
    return view;
  }

  /// The input index of an output pixel's first tap.
  Shape corner(const Dim& group, const Dim& row) const {
    return window_.source(joined(unflatten(row, axes_.row_axes), {group * channels_}), Shape(window_.rank(), 0));
  }

  Shape tap_strides() const {
    Shape strides;
    for (int axis = 0; axis < window_.rank(); ++axis)
      strides.push_back(input_.strides[axis + 1] * window_.dilations[axis]);
    return strides;
  }

  Shape tap_index(const Dim& row, const Dim& tap) const {
    return window_.source(joined(unflatten(row, axes_.row_axes), {0}), unflatten(tap, window_.kernel_shape()));
  }

  PrimExpr is_inside(const Dim& row, const Dim& tap) const {
    const Shape index = tap_index(row, tap);
    PrimExpr inside = loop::boolean(true);
    for (int axis = 1; axis <= window_.rank(); ++axis)
      inside = loop::both(inside, loop::in_range(index[axis], node_.inputs[0].dim(axis)));
    return inside;
  }

  /// The address of the channels that one tap of an output pixel reads, or of zeros for a tap in the padding.
  PrimExpr tap_start(const Dim& row, const Dim& tap) {
    const PrimExpr start = input_.address(tap_index(row, tap));
    return window_.is_padded() ? loop::select(is_inside(row, tap), start, kernel_.zeros(channels_.constant())) : start;
  }

  void accumulate(Tile& tile, const TilePass& pass) {
    std::vector<PrimExpr> rows(tile.rows());
    for (int row = 0; row < tile.rows(); ++row)
      rows[row] = builder_.let(input_.address(corner(pass.group, pass.first_row + row)), "row");
    const Depth depth{joined(window_.kernel_shape(), {depth_}),
                      joined(tap_strides(), {input_.strides.back() * dot_group_})};
    tile.accumulate(rows, depth, pass.panel, pass.lookahead);
  }

  /// For each tap, a row that falls in the padding is pointed at zeros.
  void accumulate_by_tap(Tile& tile, const TilePass& pass) {
    const PrimExpr zeros =
        window_.is_padded() ? kernel_.zeros(channels_.constant(), node_.inputs[0].dtype()) : PrimExpr();
    const std::int64_t cuts = std::max<std::int64_t>(pass.parts / window_.taps(), 1);
    const Dim length = depth_ / cuts;
    std::vector<Shape> corners;
    std::vector<PrimExpr> starts;
    for (int row = 0; row < tile.rows(); ++row) {
      corners.push_back(corner(pass.group, pass.first_row + row));
      corners.back().back() += pass.number % cuts * length * dot_group_;
      starts.push_back(builder_.let(input_.address(corners.back()), "corner"));
      for (Dim& position : std::span(corners.back()).subspan(1, window_.rank()))
        position = builder_.let_index(position);
    }
    const auto add_tap = [&](const Shape& tap, const Dim& done) {
      std::vector<PrimExpr> rows;
      PrimExpr any_inside = loop::boolean(false);
      for (int row = 0; row < tile.rows(); ++row) {
        PrimExpr inside = loop::boolean(true);
        for (int axis = 0; zeros && axis < window_.rank(); ++axis) {
          const Dim position = corners[row][axis + 1] + tap[axis] * window_.dilations[axis];
          inside = loop::both(inside, loop::in_range(position, node_.inputs[0].dim(axis + 1)));
        }
        const PrimExpr pointer = loop::address(starts[row], dot(tap, tap_strides()));
        rows.push_back(builder_.let(zeros ? loop::select(inside, pointer, zeros) : pointer, "row"));
        any_inside = any_inside | inside;
      }
      // Skipping a tap in the padding changes the result if its weight is infinite, since zero times that is NaN.
      const bool skips = share_of_taps_computed(node_) < 1 && !kernel_.options().exact;
      builder_.branch(skips ? any_inside : loop::boolean(true), [&] {
        tile.accumulate(rows, {{length}, {dot_group_}}, pass.panel.advanced(done), pass.lookahead.advanced(done));
      });
    };
    if (pass.parts > 1) {
      add_tap(unflatten(pass.number / cuts, window_.kernel_shape()), 0);
      return;
    }
    builder_.for_each_index("tap", window_.kernel_shape(), [&](const Shape& tap) {
      add_tap(tap, dot(tap, dense_strides(window_.kernel_shape())) * depth_);
    });
  }

  const graph::Node& node_;
  const graph::Window& window_;
  ProductAxes axes_;
  std::int64_t dot_group_;
  Dim channels_;  ///< Of one group's input.
  Dim depth_;     ///< The dot groups that those channels fill.
  View input_;
};

}  // namespace

double share_of_taps_computed(const graph::Node& conv) {
  constexpr double kWorthTesting = 0.7;
  const auto& window = conv.get(graph::kWindowAttr);
  const graph::Graph& graph = *conv.graph;
  double share = 1;
  for (int axis = 0; axis < window.rank(); ++axis) {
    if (window.dilations[axis] == 1) continue;
    const std::int64_t inputs = graph.typical(conv.inputs[0].dim(axis + 1));
    std::int64_t inside = 0;
    for (std::int64_t tap = 0; tap < window.kernel[axis]; ++tap) {
      const std::int64_t offset = window.source(axis, 0, tap).evaluate(graph.typical_sizes());
      inside += std::max<std::int64_t>(inputs - std::abs(offset), 0);
    }
    share *= static_cast<double>(inside) / static_cast<double>(inputs * window.kernel[axis]);
  }
  return share < kWorthTesting ? share : 1;
}

std::string generate_direct_conv(Kernel& kernel) {
  DirectConv conv(kernel);
  return "direct, " + generate_product(kernel, conv.as_product());
}

}  // namespace planish::kernels
