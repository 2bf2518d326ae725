#include "compiler/kernels/column_reduction.h"

#include "compiler/kernels/evaluator.h"
#include "compiler/kernels/generators.h"
#include "ir/graph/ops.h"

namespace planish::kernels {

using graph::Value;
using loop::PrimExpr;

bool is_large_column_reduction(const Kernel& kernel) {
  const graph::Node* anchor = kernel.anchor();
  if (!anchor || anchor->op != &ops::kReduce) return false;
  const Value x = anchor->inputs[0];
  constexpr std::int64_t kShortestRow = 256;
  if (x.dim(-1) != anchor->output().dim(-1) || kernel.typical(x.dim(-1)) < kShortestRow) return false;
  const std::int64_t terms = kernel.typical(product(x.shape())) / kernel.typical(product(anchor->output().shape()));
  return terms * kernel.typical(x.dim(-1)) * size_of(x.dtype()) > kernel.target().l2_bytes;
}

std::string generate_column_reduction(Kernel& kernel) {
  loop::Builder& builder = kernel.builder();
  const Value x = kernel.anchor()->inputs[0];
  const Value reduced = kernel.anchor()->output();
  const graph::Reduction kind = kernel.anchor()->get(graph::kReductionAttr);
  const int width = kernel.lanes();
  const Dim columns = x.dim(-1);
  const Shape kept = leading_axes(reduced.shape());
  Shape summed = leading_axes(x.shape());
  int last_summed = 0;
  for (int axis = 0; axis < std::ssize(kept); ++axis) {
    if (kept[axis] == summed[axis]) summed[axis] = 1;
    if (summed[axis] != 1) last_summed = axis;
  }
  const Dim rows = std::exchange(summed[last_summed], 1);

  const std::int64_t longest_strip = round_up(kernel.target().l1_bytes / 2 / size_of(x.dtype()), width);
  const Dim groups = builder.let_index(max(product(kept), 1), "groups");
  const Dim worthwhile = min(rows * columns / (8 * kTaskCycles), columns / (8L * width));
  const Dim threads = builder.let_index(max(min(Dim::symbol(kThreads) / groups, worthwhile), 1), "threads");
  const Dim strips = builder.let_index(max(round_up(ceil_div(columns, longest_strip), threads), 1), "strips");
  const Dim strip = builder.let_index(round_up(ceil_div(columns, strips), width), "strip");
  builder.for_threads("task", groups * strips, [&](const Dim& task, const Dim& worker) {
    const PrimExpr totals = kernel.scratch(longest_strip, worker, x.dtype());
    const Shape row = split_number(builder, builder.let_index(task / strips), kept);
    const Dim first = builder.let_index(task % strips * strip, "first");
    const Dim length = builder.let_index(max(min(columns - first, strip), 0), "length");
    const auto place = [&](const Dim& column) { return loop::ramp(column, 1, width); };
    builder.for_each("vector", ceil_div(length, width), [&](const Dim& vector) {
      builder.store(totals, place(vector * width), identity_of(kind, {x.dtype(), width}));
    });
    builder.for_each_index("r", summed, [&](const Shape& outer) {
      const auto add_rows = [&](const Dim& first_row, int count) {
        for_each_vector(builder, length, width, [&](const Dim& column, const Lanes& lanes) {
          Evaluator evaluator(kernel, lanes);
          Shape index = joined(row, {first + column + lanes.lane()});
          for (std::size_t axis = 0; axis < outer.size(); ++axis) index[axis] += outer[axis];
          PrimExpr total = loop::load(totals, place(column));
          for (int i = 0; i < count; ++i) {
            index[last_summed] = first_row + i;
            total = builder.let(combine(kind, total, evaluator.read(x, index)));
          }
          builder.store(totals, place(column), total);
        });
      };
      // Several rows at once save stores, and memory is faster when it is read in several places.
      constexpr int kRows = 4;
      builder.for_each("rows", rows / kRows, [&](const Dim& number) { add_rows(number * kRows, kRows); });
      builder.for_range("row", rows / kRows * kRows, rows, [&](const Dim& number) { add_rows(number, 1); });
    });
    for_each_vector(builder, length, width, [&](const Dim& column, const Lanes& lanes) {
      Evaluator(kernel).finish_anchor(joined(row, {first + column}), builder.let(loop::load(totals, place(column))),
                                      lanes);
    });
  });
  return "strips of columns";
}

}  // namespace planish::kernels
