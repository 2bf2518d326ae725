// The generator for any group: plain loops around its tensor expressions. It sees the result as rows and columns, with
// vectors along the columns.
#include "compiler/kernels/evaluator.h"
#include "compiler/kernels/generators.h"
#include "ir/graph/op.h"

namespace planish::kernels {
namespace {

/// For rows up to this length, copying elements one by one is faster than a vector gather.
constexpr std::int64_t kLongestUnrolledRow = 16;

struct Traversal {
  Shape row_axes;
  Shape column_axes;
  int width;
  bool is_unrolled = false;  ///< A row is so short that its elements are written out one by one.

  Shape index(const Shape& row, const Dim& column) const { return joined(row, unflatten(column, column_axes)); }
};

Traversal split_at(const Shape& shape, std::ptrdiff_t axis, int width) {
  return {{shape.begin(), shape.begin() + axis}, {shape.begin() + axis, shape.end()}, width};
}

/// Generates one vector into a builder that is thrown away, to see how it touches memory.
int count_scattered(Kernel& kernel, const Traversal& traversal) {
  loop::Builder discarded;
  const Lanes lanes{traversal.width, traversal.width};
  Evaluator evaluator(kernel, lanes, discarded);
  evaluator.store_result(
      traversal.index(unflatten(Dim::symbol("row."), traversal.row_axes), Dim::symbol("column.") + lanes.lane()));
  return evaluator.scattered_accesses();
}

/// Takes as many trailing axes for columns as leave the accesses contiguous.
Traversal choose_traversal(Kernel& kernel) {
  const Shape& shape = kernel.result().shape();
  Traversal scalar = split_at(shape, std::ssize(shape), 1);
  std::ptrdiff_t axis = std::ssize(shape) - 1;
  while (axis >= 0 && shape[axis] == 1) --axis;
  if (axis < 0) return scalar;
  Traversal best = split_at(shape, axis, kernel.lanes());
  const int scattered = count_scattered(kernel, best);
  if (scattered == 0) {
    for (; axis > 0 && count_scattered(kernel, split_at(shape, axis - 1, best.width)) == 0; --axis) {
      best = split_at(shape, axis - 1, best.width);
    }
  } else if (kernel.anchor() && count_scattered(kernel, scalar) < scattered) {
    return scalar;
  } else if (kernel.group().nodes.empty() && shape[axis].is_constant() &&
             shape[axis].constant() <= kLongestUnrolledRow) {
    best.is_unrolled = true;
  }
  if (scattered == 0 && kernel.anchor()) best.width = reduction_width(kernel, product(best.column_axes));
  return best;
}

/// How many elements are read for each that is written.
std::int64_t work_per_element(const Kernel& kernel) {
  const graph::Node* anchor = kernel.anchor();
  if (!anchor) return 1;
  const std::int64_t read = kernel.typical(product(anchor->inputs[0].shape()));
  return ceil_div(read, kernel.typical(product(anchor->types[0].shape)));
}

}  // namespace

std::string generate_generic(Kernel& kernel) {
  loop::Builder& builder = kernel.builder();
  const Traversal traversal = choose_traversal(kernel);
  const Dim rows = product(traversal.row_axes);
  const Dim columns = product(traversal.column_axes);

  constexpr std::int64_t kElementsPerCycle = 2;
  const std::int64_t per_task = ceil_div(kTaskCycles * kElementsPerCycle, work_per_element(kernel));
  const std::int64_t strip = round_up(per_task, traversal.width);
  const bool one_strip = provably_at_most(columns, strip);
  const Dim strips = one_strip ? 1 : ceil_div(columns, strip);
  const std::int64_t rows_per_task = ceil_div(per_task, kernel.typical(columns));

  builder.for_threads("task", ceil_div(rows, rows_per_task) * strips, [&](const Dim& task, const Dim& /*worker*/) {
    const Dim first_row = builder.let_index(task / strips) * rows_per_task;
    const Dim first_column = builder.let_index(task % strips) * strip;
    const Dim length = one_strip ? columns : builder.let_index(min(columns - first_column, strip), "length");
    builder.for_range("row", first_row, min(first_row + rows_per_task, rows), [&](const Dim& number) {
      const Shape row = split_number(builder, number, traversal.row_axes);
      if (traversal.is_unrolled) {
        for (std::int64_t column = 0; column < columns.constant(); ++column)
          Evaluator(kernel).store_result(traversal.index(row, column));
        return;
      }
      for_each_vector(builder, length, traversal.width, [&](const Dim& first, const Lanes& lanes) {
        Evaluator(kernel, lanes).store_result(traversal.index(row, first_column + first + lanes.lane()));
      });
    });
  });
  return "loops";
}

}  // namespace planish::kernels
