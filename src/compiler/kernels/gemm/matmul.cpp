#include "compiler/kernels/gemm/product.h"
#include "compiler/kernels/generators.h"
#include "ir/graph/ops.h"

namespace planish::kernels {

Product matmul_product(Kernel& kernel, graph::Value right) {
  const graph::Node& node = *kernel.anchor();
  const graph::Value left = node.inputs[0];
  const std::int64_t dot_group = format_of(node).dot_group();
  const ProductAxes axes(node);
  const Dim depth = right.dim(-2);
  if (!axes.batch_axes.empty()) right = ops::broadcast(right, joined(axes.batch_axes, {depth, axes.columns}));
  const View view = kernel.operand(left, dot_group > 1 ? Kernel::Need::contiguous_rows : Kernel::Need::any_strides);
  const auto accumulate = [=, &kernel](Tile& tile, const TilePass& pass) {
    const Dim steps = depth / pass.parts;
    const Dim stride = view.strides.back() * dot_group;
    std::vector<loop::PrimExpr> rows(tile.rows());
    for (int row = 0; row < tile.rows(); ++row) {
      const Shape index = ops::broadcast_index(left.shape(), axes.result_index(pass.group, pass.first_row + row, 0));
      rows[row] =
          kernel.builder().let(loop::address(view.pointer, view.at(index) + pass.number * steps * stride), "row");
    }
    tile.accumulate(rows, {{steps}, {stride}}, pass.panel, pass.lookahead);
  };
  const auto row_start = [=](const Dim& row, const Dim& /*segment*/) {
    return view.address(ops::broadcast_index(left.shape(), axes.result_index(0, row, 0)));
  };
  Product product{.axes = axes,
                  .right = ops::reshape(right, {axes.groups(), depth, axes.columns}),
                  .dot_groups_per_row = depth,
                  .accumulate = accumulate,
                  .segments = 1};
  if (view.strides.back() == 1) product.segment_start = row_start;
  if (left.rank() > 1) product.row_pitch = view.strides[left.rank() - 2];
  return product;
}

std::string generate_matmul(Kernel& kernel) {
  const graph::Value right = kernel.anchor()->inputs[1];
  const bool has_dot_groups = format_of(*kernel.anchor()).dot_group() > 1;
  return generate_product(kernel, matmul_product(kernel, has_dot_groups ? as_dot_groups(right) : right));
}

}  // namespace planish::kernels
