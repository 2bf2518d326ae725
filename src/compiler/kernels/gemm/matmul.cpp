#include "compiler/kernels/gemm/product.h"
#include "compiler/kernels/generators.h"
#include "ir/graph/ops.h"

namespace planish::kernels {

std::string generate_matmul(Kernel& kernel) {
  const graph::Node& node = *kernel.anchor();
  const graph::Value left = node.inputs[0];
  const std::int64_t dot_group = format_of(node).dot_group();
  graph::Value right = dot_group > 1 ? as_dot_groups(node.inputs[1]) : node.inputs[1];
  const Shape& shape = node.types[0].shape;
  const Dim depth = right.dim(-2);

  // If one matrix serves the whole batch, the batch is just more rows.
  const bool shared = product(right.shape(), 0, shape.size() - 2) == 1;
  const Shape group_axes(shape.begin(), shared ? shape.begin() : shape.end() - 2);
  const Shape row_axes(shape.begin() + std::ssize(group_axes), shape.end() - 1);
  if (!shared) {
    Shape full = group_axes;
    full.insert(full.end(), {depth, shape.back()});
    right = ops::broadcast(right, full);
  }
  const auto index_of = [&](const Dim& group, const Dim& row, const Dim& column) {
    Shape index = unflatten(group, group_axes);
    std::ranges::copy(unflatten(row, row_axes), std::back_inserter(index));
    index.push_back(column);
    return index;
  };
  const View view = kernel.operand(left, dot_group > 1 ? Kernel::Need::contiguous_rows : Kernel::Need::any_strides);
  const auto row_start = [&](const Dim& group, const Dim& row) {
    return view.at(ops::broadcast_index(left.shape(), index_of(group, row, 0)));
  };

  const auto accumulate = [&](Tile& tile, const TilePass& pass) {
    const Dim steps = depth / pass.parts;
    const Dim stride = view.strides.back() * dot_group;
    std::vector<loop::PrimExpr> rows(tile.rows());
    for (int row = 0; row < tile.rows(); ++row) {
      const Dim start = row_start(pass.group, pass.first_row + row) + pass.number * steps * stride;
      rows[row] = kernel.builder().let(loop::address(view.pointer, start), "row");
    }
    tile.accumulate(rows, {{steps}, {stride}}, pass.panel, pass.lookahead);
  };
  return generate_product(kernel, {
                                      .groups = product(group_axes),
                                      .rows = product(row_axes),
                                      .right = ops::reshape(right, {product(group_axes), depth, shape.back()}),
                                      .dot_groups_per_row = depth,
                                      .accumulate = accumulate,
                                      .result_index = index_of,
                                      .segments = 1,
                                  });
}

}  // namespace planish::kernels
