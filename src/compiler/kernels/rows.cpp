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

std::map<Value, PrimExpr> RowProgram::choose_kept(const std::vector<const Node*>& reductions, const Cone& cone) {
  std::map<Value, PrimExpr> kept;
  for (const Node* user : kernel_.group().row_wise) {
    if (std::ranges::count(reductions, user) > 0 || cone.contains(user->output()) || at_hand_.contains(user->output()))
      continue;
    for (const Value input : user->inputs) {
      if (!cone.contains(input) || kept.contains(input)) continue;
      Cone own;
      collect(input, own);
      if (own.size() > 1 || is_expensive(input)) kept[input] = kernel_.scratch(input.dim(-1), worker_, input.dtype());
    }
  }
  return kept;
}

std::vector<const Node*> RowProgram::sharing_pass_with(const Node& reduction) const {
  const auto needs_earlier_pass = [](Value value) {
    return value.node().op->kind != OpKind::elementwise || value.dim(-1) == 1 || ends_softmax(value.node());
  };
  std::vector reductions{&reduction};
  for (const Node* node : kernel_.group().row_wise) {
    // Each reduction takes up to four registers for its accumulators.
    constexpr std::size_t kMostReductions = 2;
    if (node->op->kind != OpKind::reduction || node->id <= reduction.id || reductions.size() == kMostReductions ||
        totals_.contains(node) || node->inputs[0].shape() != reduction.inputs[0].shape())
      continue;
    Cone cone;
    collect(node->inputs[0], cone);
    if (std::ranges::none_of(cone, needs_earlier_pass)) reductions.push_back(node);
  }
  return reductions;
}

PrimExpr RowProgram::reduce(const Node& reduction) {
  if (!totals_.contains(&reduction)) reduce_together(sharing_pass_with(reduction));
  const PrimExpr& total = totals_.at(&reduction);
  return reduction.get(graph::kReductionAttr) == graph::Reduction::sum ? loop::horizontal_add(total)
                                                                       : loop::horizontal_max(total);
}

void RowProgram::reduce_together(const std::vector<const Node*>& reductions) {
  const Shape& shape = reductions[0]->inputs[0].shape();
  Cone cone;
  for (const Node* node : reductions) collect(node->inputs[0], cone);
  const std::map<Value, PrimExpr> kept = choose_kept(reductions, cone);
  const bool is_heavy = std::ranges::any_of(cone, is_expensive);
  // A free length is only a guess, so it gets two chains of accumulators sooner than a known one.
  const bool may_be_long = !shape.back().is_constant() && kernel_.typical(shape.back()) >= std::int64_t{8} * lanes_;
  const int width = std::min((is_heavy ? 2 : 4) * lanes_,
                             std::max(reduction_width(kernel_, shape.back()), may_be_long ? 2 * lanes_ : 0));
  // A pass that waits for arithmetic leaves the memory idle, so it fetches what the next row reads and writes.
  const bool prefetches = is_heavy && shape == kernel_.result().shape() && outgrows_l2(kernel_);
  const auto identity = [&](const Node* node) {
    return identity_of(node->get(graph::kReductionAttr), {node->inputs[0].dtype(), width});
  };
  for (const Node* node : reductions) totals_[node] = builder_.mutable_variable(identity(node), "total");
  for_each_vector(builder_, shape.back(), width, [&](const Dim& first, const Lanes& lanes) {
    Evaluator evaluator(kernel_, lanes);
    const Dim column = first + lanes.lane();
    if (prefetches) prefetch_epilogue(kernel_, index_of(kernel_.result(), first + shape.back()), width);
    for (const Node* node : reductions) {
      PrimExpr next = evaluator.read(node->inputs[0], index_of(node->inputs[0], column));
      if (lanes.mask()) next = loop::select(lanes.mask(), next, identity(node));
      builder_.assign(totals_[node], combine(node->get(graph::kReductionAttr), totals_[node], next));
    }
    for (const auto& [value, memory] : kept)
      evaluator.store(memory, column, evaluator.read(value, index_of(value, column)));
  });
  for (const auto& [value, memory] : kept) {
    kernel_.substitutes[value] = [pointer = memory](Evaluator& evaluator, const Shape& index) {
      return evaluator.load(pointer, index.back());
    };
    at_hand_.insert(value);
  }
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
