// Scatter, cumulative reductions and sorting. Their results depend on an order, which these kernels keep, so that a GPU
// gives what a CPU does.
#include "compiler/kernels/gpu/generators.h"
#include "compiler/kernels/gpu/threads.h"
#include "ir/graph/compaction.h"
#include "ir/graph/ops.h"
#include "ir/graph/ranking.h"

namespace planish::kernels::gpu {
namespace {

using graph::Value;
using loop::PrimExpr;

/// True if the key at position `a` of the line that starts at `keys` comes before that at `b`. NaN is the greatest, and
/// ties go by position.
PrimExpr precedes(loop::Builder& builder, const ops::Ranking& ranking, const PrimExpr& keys, const PrimExpr& a,
                  const PrimExpr& b) {
  const PrimExpr x = builder.let(loop::load(keys, (ranking.is_descending ? b : a) * ranking.inner));
  const PrimExpr y = builder.let(loop::load(keys, (ranking.is_descending ? a : b) * ranking.inner));
  const auto is_less = [](const PrimExpr& first, const PrimExpr& second) {
    return loop::less(first, second) | (loop::equal(first, first) & loop::logical_not(loop::equal(second, second)));
  };
  return is_less(x, y) | (loop::logical_not(is_less(y, x)) & loop::less(a, b));
}

/// Merges sorted sequences of 2^`level` positions, in pairs. Each position finds by bisection how many of the other
/// sequence come before it.
void merge_sorted(loop::Builder& builder, const ops::Ranking& ranking, const PrimExpr& all_keys, const PrimExpr& from,
                  const PrimExpr& to, const Dim& level) {
  const Dim& length = ranking.length;
  const std::string name = builder.fresh_name("width");
  builder.define(name, loop::shift_left(Dim(1), level));
  const Dim width = Dim::symbol(name, {1, Interval::kHighest});
  for_each_element(builder, {ranking.outer * ranking.inner, length}, [&](const Shape& index) {
    const Dim start = builder.let_index(index[0] * length);
    const Dim place = builder.let_index(index[1]);
    const Dim run = builder.let_index(place / width);
    const Dim other = builder.let_index((run + 1 - run % 2 * 2) * width);
    const PrimExpr keys = builder.let(
        loop::address(all_keys, index[0] / max(ranking.inner, 1) * (length - 1) * ranking.inner + index[0]));
    const PrimExpr own = builder.let(loop::load(from, start + place));
    const PrimExpr before = builder.mutable_variable(Dim(0), "before");
    builder.for_each("bit", level + 1, [&](const Dim& bit) {
      const PrimExpr tried = builder.let(before + loop::shift_right(width, bit));
      builder.branch(loop::less(tried, min(width, length - other) + 1), [&] {
        const PrimExpr rival = builder.let(loop::load(from, PrimExpr(start + other - 1) + tried));
        builder.assign(before, loop::select(precedes(builder, ranking, keys, rival, own), tried, before));
      });
    });
    builder.store(to, PrimExpr(start + place - run % 2 * width) + before, own);
  });
}

}  // namespace

/// Each thread goes through all the updates, and applies those whose places are its own.
std::string generate_scatter(Kernel& kernel) {
  loop::Builder& builder = kernel.builder();
  const graph::Node& node = *kernel.anchor();
  const Value x = node.inputs[0];
  const PrimExpr result = kernel.output().pointer;
  for_each_element(builder, kernel.result().shape(), [&](const Shape& index) {
    builder.store(result, kernel.output().at(index), Evaluator(kernel).read(x, index));
  });
  builder.launch(1, kBlockThreads, [&](const Dim&, const Dim& thread) {
    builder.for_each_index("update", node.inputs[2].shape(), [&](const Shape& index) {
      Evaluator evaluator(kernel);
      Shape target = index;
      target[0] = evaluator.read_position(node.inputs[1], {index[0]}, kernel.result().dim(0));
      const Dim place = kernel.output().at(target);
      builder.branch(loop::equal(place % kBlockThreads, thread), [&] {
        const PrimExpr value = evaluator.read(node.inputs[2], index);
        const bool combines = node.has(graph::kReductionAttr);
        builder.store(result, place,
                      combines ? combine(node.get(graph::kReductionAttr), loop::load(result, place), value) : value);
      });
    });
  });
  return "in order";
}

std::string generate_compaction(Kernel& kernel) {
  loop::Builder& builder = kernel.builder();
  const Value mask = kernel.anchor()->inputs[0];
  const View view = kernel.operand(mask, Kernel::Need::dense);
  builder.launch(1, 1, [&](const Dim&, const Dim&) {
    const PrimExpr found = builder.mutable_variable(Dim(0), "found");
    ops::write_compaction(builder, loop::address(view.pointer, view.offset), 0, mask.dim(0), found,
                          kernel.output().pointer, kernel.result().dim(0));
  });
  return "in order";
}

std::string generate_cumulative(Kernel& kernel) {
  loop::Builder& builder = kernel.builder();
  const Value x = kernel.anchor()->inputs[0];
  const graph::Reduction kind = kernel.anchor()->get(graph::kReductionAttr);
  // Some GPUs have no f64, so a wider accumulator is Kahan's: a second number holds what the total has lost.
  const bool compensates = kind == graph::Reduction::sum && kernel.anchor()->has(ops::kAccumulatorAttr);
  for_each_element(builder, {x.dim(0), x.dim(2)}, [&](const Shape& line) {
    const PrimExpr identity = identity_of(kind, {x.dtype()});
    const PrimExpr total = builder.mutable_variable(identity, "total");
    const PrimExpr lost = compensates ? builder.mutable_variable(identity, "lost") : PrimExpr();
    builder.for_each("step", x.dim(1), [&](const Dim& step) {
      const Shape index{line[0], step, line[1]};
      const PrimExpr read = Evaluator(kernel).read(x, index);
      const PrimExpr term = compensates ? builder.let(read + lost) : read;
      const PrimExpr next = builder.let(combine(kind, total, term));
      // An infinite total has lost nothing that matters, and the difference would be NaN.
      const PrimExpr is_finite = compensates ? loop::equal(next * identity, identity) : PrimExpr();
      if (compensates) builder.assign(lost, loop::select(is_finite, term - (next - total), identity));
      builder.assign(total, next);
      builder.store(kernel.output().pointer, kernel.output().at(index), total);
    });
  });
  return "in order";
}

std::string generate_ranking(Kernel& kernel) {
  constexpr int kMostRounds = 30;
  loop::Builder& builder = kernel.builder();
  const Value x = kernel.anchor()->inputs[0];
  const ops::Ranking ranking = ops::Ranking::of(*kernel.anchor());
  const Shape shape{ranking.outer * ranking.inner, ranking.length};
  const View view = kernel.operand(x, Kernel::Need::dense);
  const PrimExpr keys = builder.let(loop::address(view.pointer, view.offset));
  const bool is_in_place = ranking.inner == 1 && ranking.count == ranking.length;
  const PrimExpr order =
      is_in_place ? kernel.output().pointer : kernel.scratch(graph::TensorType{ElementType::i64, shape});
  const PrimExpr spare = kernel.scratch(graph::TensorType{ElementType::i64, shape});
  for_each_element(builder, shape,
                   [&](const Shape& index) { builder.store(order, index[0] * shape[1] + index[1], index[1]); });
  // Each round merges there and back, so the sorted sequences grow fourfold.
  builder.for_each("round", kMostRounds, [&](const Dim& round) {
    builder.branch(loop::less(loop::shift_left(Dim(1), 2 * round), shape[1]), [&] {
      merge_sorted(builder, ranking, keys, order, spare, 2 * round);
      merge_sorted(builder, ranking, keys, spare, order, 2 * round + 1);
    });
  });
  if (!is_in_place) {
    for_each_element(builder, kernel.result().shape(), [&](const Shape& index) {
      const Dim line = index[0] * ranking.inner + index[2];
      builder.store(kernel.output().pointer, kernel.output().at(index), loop::load(order, line * shape[1] + index[1]));
    });
  }
  return "merge sort";
}

}  // namespace planish::kernels::gpu
