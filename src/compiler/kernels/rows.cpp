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

/// True for the last node of exp(x - max(x)) / sum(exp(x - max(x))), whose divisor is from 1 to the row's length.
bool ends_softmax(const Node& node) {
  const auto reduces = [](Value result, graph::Reduction kind, Value operand) {
    return result.is(ops::kReduce) && result.node().get(graph::kReductionAttr) == kind &&
           result.node().inputs[0] == operand && result.dim(-1) == 1;
  };
  if (node.op != &ops::kDiv || !ops::is_function(node.inputs[0].node(), "exp")) return false;
  const Value shifted = node.inputs[0].node().inputs[0];
  return reduces(node.inputs[1], graph::Reduction::sum, node.inputs[0]) && shifted.is(ops::kSub) &&
         reduces(shifted.node().inputs[1], graph::Reduction::max, shifted.node().inputs[0]);
}

}  // namespace

Shape RowProgram::index_of(Value value, const Dim& column) {
  const Shape rows = leading_axes(value.shape());
  auto known = std::ranges::find(row_indices_, rows, &std::pair<Shape, Shape>::first);
  if (known == row_indices_.end()) known = row_indices_.emplace(known, rows, split_number(builder_, row_, rows));
  return joined(known->second, {column});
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
  const int widest = std::ranges::any_of(cone, is_expensive) ? 2 * lanes_ : 4 * lanes_;
  return std::min(widest, reduction_width(kernel_, value.dim(-1)));
}

PrimExpr RowProgram::reduce(const Node& reduction) {
  const Value term = reduction.inputs[0];
  const graph::Reduction kind = reduction.get(graph::kReductionAttr);
  Cone cone;
  collect(term, cone);
  const std::map<Value, PrimExpr> kept = choose_kept(reduction, cone);
  const int width = width_for(term);
  // A pass that waits for arithmetic leaves the memory idle, so it fetches what the next row reads and writes.
  const bool prefetches =
      std::ranges::any_of(cone, is_expensive) && term.shape() == kernel_.result().shape() && outgrows_l2(kernel_);
  const PrimExpr identity = identity_of(kind, {term.dtype(), width});
  const PrimExpr total = builder_.mutable_variable(identity, "total");
  for_each_vector(builder_, term.dim(-1), width, [&](const Dim& first, const Lanes& lanes) {
    Evaluator evaluator(kernel_, lanes);
    const Dim column = first + lanes.lane();
    if (prefetches) prefetch_epilogue(kernel_, index_of(kernel_.result(), first + term.dim(-1)), width);
    const PrimExpr next = evaluator.read(term, index_of(term, column));
    builder_.assign(total, combine(kind, total, lanes.mask() ? loop::select(lanes.mask(), next, identity) : next));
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
  for_each_vector(builder_, length, length == 1 ? 1 : lanes_, body);
}

void RowProgram::compute() {
  // The row's indices are defined outside the passes, so that every pass can use them.
  for (const Node* node : kernel_.group().row_wise) {
    index_of(node->output(), 0);
    if (node->op->kind == OpKind::view || node->op->kind == OpKind::reduction) index_of(node->inputs[0], 0);
  }
  for (const Node* node : kernel_.group().row_wise) {
    const Value value = node->output();
    if (node->op->kind == OpKind::view) {
      kernel_.substitutes[value] = [this, source = node->inputs[0]](Evaluator& evaluator, const Shape& index) {
        return evaluator.read(source, index_of(source, index.back()));
      };
    } else if (value.dim(-1) == 1) {
      const bool is_reduction = node->op->kind == OpKind::reduction;
      const PrimExpr number =
          builder_.let(is_reduction ? reduce(*node) : Evaluator(kernel_).read(value, index_of(value, 0)));
      kernel_.substitutes[value] = [number](Evaluator&, const Shape&) { return PrimExpr(number); };
      at_hand_.insert(value);
    } else if (ends_softmax(*node) && !kernel_.options().exact && !kernel_.target().has_gpu()) {
      const PrimExpr total = Evaluator(kernel_).read(node->inputs[1], index_of(value, 0));
      const PrimExpr share = builder_.let(loop::literal(total.type(), 1) / total);
      kernel_.substitutes[value] = [share, powers = node->inputs[0]](Evaluator& evaluator, const Shape& index) {
        return evaluator.read(powers, index) * share;
      };
    }
  }
  for_each_column(kernel_.result().dim(-1), [&](const Dim& first, const Lanes& lanes) {
    Evaluator(kernel_, lanes).store_result(index_of(kernel_.result(), first + lanes.lane()));
  });
  kernel_.substitutes.clear();
}

std::string generate_rows(Kernel& kernel) {
  std::int64_t cycles = 1;
  for (const Node* node : kernel.group().row_wise)
    cycles += kernel.typical(node->output().dim(-1)) / kernel.lanes() + 1;
  for_each_in_tasks(kernel.builder(), product(leading_axes(kernel.result().shape())), ceil_div(kTaskCycles, cycles),
                    [&](const Dim& row, const Dim& worker) { RowProgram(kernel, row, worker).compute(); });
  return "rows";
}

}  // namespace planish::kernels
