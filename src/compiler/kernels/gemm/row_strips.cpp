#include "compiler/kernels/gemm/row_strips.h"

#include "compiler/kernels/evaluator.h"
#include "ir/graph/stored_weights.h"

namespace planish::kernels {

using loop::PrimExpr;

RowStrips::RowStrips(Kernel& kernel, std::int64_t most_rows)
    : kernel_(kernel),
      most_rows_(most_rows),
      row_axes_(kernel.anchor()->types[0].shape.begin(), kernel.anchor()->types[0].shape.end() - 1),
      rows_(product(row_axes_)),
      count_(ceil_div(rows_, most_rows_)) {
  const ops::StoredWeights weights = ops::stored_weights_of(*kernel.anchor());
  if (weights.experts) sort_by_expert(weights.experts, weights.matrix.dim(0));
}

Dim RowStrips::read(const PrimExpr& table, const Dim& position) const {
  return Evaluator(kernel_, kernel_.builder()).index(loop::load(table, position));
}

void RowStrips::sort_by_expert(graph::Value experts, const Dim& expert_count) {
  loop::Builder& builder = kernel_.builder();
  const auto table = [&](const Dim& length) { return kernel_.scratch(graph::TensorType{ElementType::i64, {length}}); };
  const auto fixed = [&](const PrimExpr& variable) { return Evaluator(kernel_, builder).index(variable); };
  strips_ = table(3 * rows_);
  strip_of_slot_ = table(rows_);
  row_of_slot_ = table(rows_);
  // Each expert's cursor first counts its rows, and then is the next of its slots.
  const PrimExpr cursors = table(expert_count);
  const auto advance_cursor = [&](const Dim& row) {
    const Dim expert = Evaluator(kernel_, builder).read_position(experts, unflatten(row, row_axes_), expert_count);
    Dim before = read(cursors, expert);
    builder.store(cursors, expert, before + 1);
    return before;
  };
  builder.for_each("expert", expert_count, [&](const Dim& expert) { builder.store(cursors, expert, Dim(0)); });
  builder.for_each("row", rows_, advance_cursor);

  const PrimExpr slots_used = builder.mutable_variable(Dim(0), "slots");
  const PrimExpr strips_used = builder.mutable_variable(Dim(0), "strips");
  builder.for_each("expert", expert_count, [&](const Dim& expert) {
    const Dim rows = read(cursors, expert);
    const Dim first_slot = fixed(slots_used);
    const Dim first_strip = fixed(strips_used);
    builder.store(cursors, expert, first_slot);
    builder.for_each("strip", ceil_div(rows, most_rows_), [&](const Dim& own) {
      const Shape fields{expert, first_slot + own * most_rows_, min(rows - own * most_rows_, most_rows_)};
      for (std::int64_t i = 0; i < 3; ++i) builder.store(strips_, 3 * (first_strip + own) + i, fields[i]);
    });
    builder.for_each("row", rows, [&](const Dim& own) {
      builder.store(strip_of_slot_, first_slot + own, first_strip + own / most_rows_);
    });
    builder.assign(slots_used, first_slot + rows);
    builder.assign(strips_used, first_strip + ceil_div(rows, most_rows_));
  });
  count_ = fixed(strips_used);
  builder.for_each("row", rows_, [&](const Dim& row) { builder.store(row_of_slot_, advance_cursor(row), row); });
}

PrimExpr RowStrips::are_single_rows() const { return loop::equal(rows_, strips_ ? count_ : Dim(1)); }

RowStrip RowStrips::at(const Dim& number) const {
  if (strips_) return {read(strips_, 3 * number), read(strips_, 3 * number + 1), read(strips_, 3 * number + 2)};
  const Dim first = kernel_.builder().let_index(number, "strip") * most_rows_;
  return {0, first, kernel_.builder().let_index(min(rows_ - first, most_rows_), "rows")};
}

RowStrip RowStrips::containing(const Dim& slot) const {
  return at(strips_ ? read(strip_of_slot_, slot) : slot / most_rows_);
}

Shape RowStrips::index_of(const Dim& slot) const {
  Shape index = split_number(kernel_.builder(), strips_ ? read(row_of_slot_, slot) : slot, row_axes_);
  index.emplace_back(0);
  return index;
}

}  // namespace planish::kernels
