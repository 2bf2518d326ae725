#include "compiler/kernels/rows.h"

#include "compiler/kernels/generators.h"
#include "ir/graph/ops.h"

namespace planish::kernels {

using graph::Node;
using graph::OpKind;
using graph::Value;
using loop::PrimExpr;

namespace {

bool is_expensive(Value value) { return value.node().op->name == "math" || value.node().op->name == "div"; }

}  // namespace

Shape RowProgram::index_of(Value value, const Dim& column) {
  const Shape rows(value.shape().begin(), value.shape().end() - 1);
  auto known = std::ranges::find(row_indices_, rows, &std::pair<Shape, Shape>::first);
  if (known == row_indices_.end())
    known = row_indices_.emplace(known, rows, split_number(kernel_.builder(), row_, rows));
  Shape index = known->second;
  index.push_back(column);
  return index;
}

/// Adds to `cone` the values that reading `value` would compute.
void RowProgram::collect(Value value, Cone& cone) const {
  if (!kernel_.computes(value) || at_hand_.contains(value) || !cone.insert(value).second) return;
  for (const Value input : value.node().inputs) collect(input, cone);
}

std::map<Value, PrimExpr> RowProgram::choose_kept(const Node& reduction, const Cone& cone) {
  std::map<Value, PrimExpr> kept;
  for (const Node* user : kernel_.group().row_wise) {
    if (user == &reduction || cone.contains(user->output()) || at_hand_.contains(user->output())) continue;
    for (const Value input : user->inputs) {
      if (!cone.contains(input) || kept.contains(input)) continue;
      Cone own;
      collect(input, own);
      if (own.size() > 1 || is_expensive(input)) kept[input] = kernel_.scratch(input.dim(-1), worker_, input.dtype());
    }
  }
  return kept;
}

int RowProgram::width_for(Value value) const {
  Cone cone;
  collect(value, cone);
  const int widest = std::ranges::any_of(cone, is_expensive) ? 2 * kernel_.lanes() : 4 * kernel_.lanes();
  return std::min(widest, reduction_width(kernel_, value.dim(-1)));
}

PrimExpr RowProgram::reduce(const Node& reduction) {
  loop::Builder& builder = kernel_.builder();
  const Value term = reduction.inputs[0];
  const graph::Reduction kind = reduction.get(graph::kReductionAttr);
  Cone cone;
  collect(term, cone);
  const std::map<Value, PrimExpr> kept = choose_kept(reduction, cone);
  const int width = width_for(term);
  const PrimExpr identity = identity_of(kind, {term.dtype(), width});
  const PrimExpr total = builder.mutable_variable(identity, "total");
  for_each_vector(builder, term.dim(-1), width, [&](const Dim& first, const Lanes& lanes) {
    Evaluator evaluator(kernel_, builder, lanes);
    const Dim column = first + lanes.lane();
    const PrimExpr next = evaluator.read(term, index_of(term, column));
    builder.assign(total, combine(kind, total, lanes.mask() ? loop::select(lanes.mask(), next, identity) : next));
    for (const auto& [value, memory] : kept)
      evaluator.store(memory, column, evaluator.read(value, index_of(value, column)));
  });
  for (const auto& [value, memory] : kept) {
    kernel_.substitutes[value] = [pointer = memory](Evaluator& evaluator, const Shape& index) {
      return evaluator.load(pointer, index.back());
    };
    at_hand_.insert(value);
  }
  return kind == graph::Reduction::sum ? loop::horizontal_add(total) : loop::horizontal_max(total);
}

void RowProgram::for_each_column(const Dim& length, const std::function<void(const Dim&, const Lanes&)>& body) {
  for_each_vector(kernel_.builder(), length, length == 1 ? 1 : kernel_.lanes(), body);
}

void RowProgram::compute(Value result, const Store& store) {
  loop::Builder& builder = kernel_.builder();
  const auto outer_substitutes = kernel_.substitutes;
  for (const auto& [value, substitute] : outer_substitutes) at_hand_.insert(value);
  // The row's indices are defined outside the passes, so that every pass can use them.
  for (const Node* node : kernel_.group().row_wise) {
    index_of(node->output(), 0);
    if (node->op->kind == OpKind::view || node->op->kind == OpKind::reduction) index_of(node->inputs[0], 0);
  }
  for (const Node* node : kernel_.group().row_wise) {
    const Value value = node->output();
    if (node->id > result.node().id) break;
    if (node->op->kind == OpKind::view) {
      kernel_.substitutes[value] = [this, source = node->inputs[0]](Evaluator& evaluator, const Shape& index) {
        return evaluator.read(source, index_of(source, index.back()));
      };
    } else if (value.dim(-1) == 1) {
      const bool is_reduction = node->op->kind == OpKind::reduction;
      const PrimExpr number =
          builder.let(is_reduction ? reduce(*node) : Evaluator(kernel_, builder).read(value, index_of(value, 0)));
      kernel_.substitutes[value] = [number](Evaluator&, const Shape&) { return PrimExpr(number); };
      at_hand_.insert(value);
    }
  }
  for_each_column(result.dim(-1), [&](const Dim& first, const Lanes& lanes) {
    Evaluator evaluator(kernel_, builder, lanes);
    const Shape index = index_of(result, first + lanes.lane());
    store(evaluator, index, evaluator.read(result, index));
  });
  kernel_.substitutes = outer_substitutes;
}

std::string generate_rows(Kernel& kernel) {
  loop::Builder& builder = kernel.builder();
  const Value result = kernel.result();
  const Dim rows = product(result.shape(), 0, result.rank() - 1);
  std::int64_t cycles = 1;
  for (const Node* node : kernel.group().row_wise)
    cycles += kernel.typical(node->output().dim(-1)) / kernel.lanes() + 1;
  const std::int64_t rows_per_task = ceil_div(kTaskCycles, cycles);
  builder.for_threads("task", ceil_div(rows, rows_per_task), [&](const Dim& task, const Dim& worker) {
    builder.for_range("row", task * rows_per_task, min((task + 1) * rows_per_task, rows), [&](const Dim& row) {
      RowProgram(kernel, row, worker)
          .compute(result, [&](Evaluator& evaluator, const Shape& index, const PrimExpr& values) {
            evaluator.store(kernel.output().pointer, kernel.output().at(index), values);
          });
    });
  });
  return "rows";
}

}  // namespace planish::kernels
