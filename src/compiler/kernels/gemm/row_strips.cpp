#include "compiler/kernels/gemm/row_strips.h"

#include "compiler/kernels/evaluator.h"
#include "ir/graph/stored_weights.h"

namespace planish::kernels {

using loop::PrimExpr;

RowStrips::RowStrips(Kernel& kernel, std::int64_t most_rows)
    : KernelWriter(kernel),
      most_rows_(most_rows),
      row_axes_(leading_axes(kernel.anchor()->types[0].shape)),
      rows_(product(row_axes_)),
      count_(ceil_div(rows_, most_rows_)) {
  const ops::StoredWeights weights = ops::stored_weights_of(*kernel.anchor());
  if (weights.experts) sort_by_expert(weights.experts, weights.matrix.dim(0));
}

Dim RowStrips::read(const PrimExpr& table, const Dim& position) const {
  return as_index(builder_, loop::load(table, position));
}

void RowStrips::sort_by_expert(graph::Value experts, const Dim& expert_count) {
  const auto table = [&](const Dim& length) { return kernel_.scratch(graph::TensorType{ElementType::i64, {length}}); };
  strips_ = table(3 * rows_);
  row_of_slot_ = table(rows_);
  // Each expert's cursor first counts its rows, and then is the next of its slots.
  const PrimExpr cursors = table(expert_count);
  const auto advance_cursor = [&](const Dim& row) {
    const Dim expert = Evaluator(kernel_).read_position(experts, unflatten(row, row_axes_), expert_count);
    Dim before = read(cursors, expert);
    builder_.store(cursors, expert, before + 1);
    return before;
  };
  builder_.for_each("expert", expert_count, [&](const Dim& expert) { builder_.store(cursors, expert, Dim(0)); });
  builder_.for_each("row", rows_, advance_cursor);

  const PrimExpr slots_used = builder_.mutable_variable(Dim(0), "slots");
  const PrimExpr strips_used = builder_.mutable_variable(Dim(0), "strips");
  builder_.for_each("expert", expert_count, [&](const Dim& expert) {
    const Dim rows = read(cursors, expert);
    const Dim first_slot = as_index(builder_, slots_used);
    const Dim first_strip = as_index(builder_, strips_used);
    builder_.store(cursors, expert, first_slot);
    builder_.for_each("strip", ceil_div(rows, most_rows_), [&](const Dim& own) {
      const Shape fields{expert, first_slot + own * most_rows_, min(rows - own * most_rows_, most_rows_)};
      for (std::int64_t i = 0; i < 3; ++i) builder_.store(strips_, 3 * (first_strip + own) + i, fields[i]);
    });
    builder_.assign(slots_used, first_slot + rows);
    builder_.assign(strips_used, first_strip + ceil_div(rows, most_rows_));
  });
  count_ = as_index(builder_, strips_used);
  builder_.for_each("row", rows_, [&](const Dim& row) { builder_.store(row_of_slot_, advance_cursor(row), row); });
}

PrimExpr RowStrips::are_single_rows() const { return loop::equal(rows_, strips_ ? count_ : Dim(1)); }

RowStrip RowStrips::at(const Dim& number) const {
  if (strips_) return {read(strips_, 3 * number), read(strips_, 3 * number + 1), read(strips_, 3 * number + 2)};
  const Dim first = builder_.let_index(number, "strip") * most_rows_;
  return {0, first, builder_.let_index(min(rows_ - first, most_rows_), "rows")};
}

Shape RowStrips::index_of_row(const Dim& row, const Dim& column) const {
  return joined(split_number(builder_, row, row_axes_), {column});
}

}  // namespace planish::kernels
