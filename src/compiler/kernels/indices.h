// Arithmetic on indices that several generators share.
#pragma once

#include "ir/graph/graph.h"
#include "ir/loop/builder.h"

namespace planish::kernels {

Shape joined(Shape first, const Shape& second);
inline Shape leading_axes(const Shape& shape) { return {shape.begin(), shape.end() - 1}; }

/// As `unflatten`, but divisions by free sizes are done here and now, rather than at each use.
Shape split_number(loop::Builder& builder, const Dim& number, const Shape& shape);

/// The size of the pieces if `count` is cut as evenly as possible into the fewest pieces of at most `most`.
inline std::int64_t even_share(std::int64_t count, std::int64_t most) { return ceil_div(count, ceil_div(count, most)); }

/// The result of a matmul or a convolution, seen as independent matrix products, which are called groups.
struct ProductAxes {
  explicit ProductAxes(const graph::Node& node);

  Dim groups() const { return product(batch_axes) * channel_groups; }
  Dim rows() const { return product(row_axes); }
  Shape result_index(const Dim& group, const Dim& row, const Dim& column) const;

  Shape batch_axes;  ///< Of a matmul. If one right operand serves the whole batch, the batch is just more rows.
  Shape row_axes;
  std::int64_t channel_groups;  ///< Of a convolution.
  Dim columns;                  ///< Of one group.
};

}  // namespace planish::kernels
