#include "compiler/kernels/indices.h"

#include "ir/graph/ops.h"

namespace planish::kernels {

Shape joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Shape split_number(loop::Builder& builder, const Dim& number, const Shape& shape) {
  Shape index = unflatten(number, shape);
  if (product(shape, 1).is_constant()) return index;
  for (Dim& position : index) position = builder.let_index(position);
  return index;
}

ProductAxes::ProductAxes(const graph::Node& node)
    : channel_groups(node.op == &ops::kConv ? node.get(ops::kGroupsAttr) : 1),
      columns(node.output().dim(-1) / channel_groups) {
  const Shape& shape = node.types[0].shape;
  const graph::Value right = node.inputs[1];
  if (node.op == &ops::kMatmul && product(right.shape(), 0, right.rank() - 2) != 1)
    batch_axes.assign(shape.begin(), shape.end() - 2);
  row_axes.assign(shape.begin() + std::ssize(batch_axes), shape.end() - 1);
}

Shape ProductAxes::result_index(const Dim& group, const Dim& row, const Dim& column) const {
  const Dim channel = channel_groups > 1 ? group * columns + column : column;
  return joined(joined(unflatten(group, batch_axes), unflatten(row, row_axes)), {channel});
}

}  // namespace planish::kernels
