#include "compiler/kernels/attention/access.h"

#include <cmath>

#include "ir/graph/interpreter.h"
#include "ir/graph/ops.h"
#include "ir/loop/vector_math.h"

namespace planish::kernels {

using graph::Node;
using graph::Value;
using loop::PrimExpr;

namespace {

bool is_one_constant(Value value) {
  return value.stage() == graph::ValueStage::constant && product(value.shape()) == 1;
}

/// Where a view's element is. A reshape needs no division for the last axes that it leaves alone, and a division
/// would hide that the keys of a vector are neighbours.
Shape index_in_source(const Node& view, const Shape& index) {
  if (view.op != &ops::kReshape) return view.op->source_index(view, index);
  Shape from = view.inputs[0].shape();
  Shape to = view.types[0].shape;
  while (!from.empty() && !to.empty() && view.graph->are_equal(from.back(), to.back())) {
    from.pop_back();
    to.pop_back();
  }
  const auto kept = index.begin() + std::ssize(to);
  return joined(unflatten(dot({index.begin(), kept}, dense_strides(to)), from), {kept, index.end()});
}

/// Evaluates the nodes of a score modifier, for one vector of products.
class ModifierEvaluator final : public Evaluator {
 public:
  ModifierEvaluator(Kernel& kernel, const Lanes& lanes, PrimExpr products, const AttentionAccess::CapturedViews& views)
      : Evaluator(kernel, lanes), outer_(kernel, lanes), products_(std::move(products)), views_(views) {}

 protected:
  PrimExpr evaluate(Value value, const Shape& index) override {
    const Node& node = value.node();
    if (node.op == &ops::kInput) {
      const auto& inputs = value.graph().inputs();
      const auto number = std::ranges::find(inputs, value, &graph::NamedValue::value) - inputs.begin();
      const Node& attention = *kernel_.anchor();
      if (number == 0) return products_;
      const Value captured = attention.inputs[ops::first_capture(attention) + number - 1];
      const auto view = views_.find(captured);
      return view == views_.end() ? outer_.read(captured, index) : load(view->second.pointer, view->second.at(index));
    }
    if (is_one_constant(value)) return Evaluator::evaluate(value, index);
    if (node.op->kind == graph::OpKind::view) return read(node.inputs[0], index_in_source(node, index));
    if (node.op == &ops::kDiv && value.dtype() == ElementType::f32 && is_one_constant(node.inputs[1]) &&
        !kernel_.options().exact) {
      const float reciprocal = 1 / precompute(node.inputs[1]).values<float>()[0];
      if (std::isnormal(reciprocal)) return read(node.inputs[0], index) * loop::real(reciprocal);
    }
    return node.op->element(node, *this, index);
  }

 private:
  /// Reads the captured values. An evaluator tells values apart by their numbers, so each graph needs its own.
  Evaluator outer_;
  PrimExpr products_;
  const AttentionAccess::CapturedViews& views_;
};

}  // namespace

AttentionAccess::AttentionAccess(Kernel& kernel)
    : ops::AttentionOperands(ops::attention_operands(*kernel.anchor())), kernel_(kernel) {}

Dim AttentionAccess::sequence_count() const {
  if (is_dense()) return queries.dim(0);
  return block_table ? block_table.dim(0) : key_starts.dim(0) - 1;
}

Shape AttentionAccess::index_of(const Dim& batch, const Dim& kv_head, const Dim& row) const {
  const Dim query = kernel_.builder().let_index(row / gqa_group(), "query");
  const Dim member = gqa_group() == 1 ? 0 : row - query * gqa_group();
  return {batch, kernel_.builder().let_index(kv_head * gqa_group() + member, "head"), query};
}

Dim AttentionAccess::sequence_of(const Dim& batch, const Dim& query) const {
  return is_dense() ? batch : Evaluator(kernel_).read_position(sequences, {query}, sequence_count());
}

KeyRange AttentionAccess::keys_of(const Dim& sequence) const {
  if (!key_starts) return {0, most_keys()};
  const Dim first = Evaluator(kernel_).read_clamped(key_starts, {sequence}, 0, most_keys());
  return {first, Evaluator(kernel_).read_clamped(key_starts, {sequence + 1}, first, most_keys())};
}

KeyRange AttentionAccess::range_of(const Dim& batch, const Dim& query, const Dim& length) const {
  const Dim first = begin ? Evaluator(kernel_).read_clamped(begin, {batch, query}, 0, length) : 0;
  return {first, end ? Evaluator(kernel_).read_clamped(end, {batch, query}, first, length) : length};
}

Dim AttentionAccess::page_of(const Dim& sequence, const Dim& block) const {
  return Evaluator(kernel_).read_position(block_table, {sequence, block}, keys.dim(0));
}

PrimExpr AttentionAccess::modified(const Shape& index, const Lanes& lanes, const PrimExpr& products,
                                   const CapturedViews& views) const {
  const Value scores = kernel_.anchor()->regions[0]->outputs()[0].value;
  return loop::splat(ModifierEvaluator(kernel_, lanes, products, views).read(scores, index), lanes.width);
}

PrimExpr AttentionAccess::effective(const PrimExpr& weight) const {
  if (undefined_rows != ops::UndefinedRows::zero) return weight;
  // No weight is negative, so this select only turns NaN into zero. On x86 it is one instruction.
  return loop::select(loop::less(loop::real(0), weight), weight, loop::real(0));
}

PrimExpr AttentionAccess::divisor(const Dim& head, const KeyRange& range, const PrimExpr& highest,
                                  PrimExpr total) const {
  loop::Builder& builder = kernel_.builder();
  if (sinks) total = total + loop::exp(builder, builder.let(Evaluator(kernel_).read(sinks, {head}) - highest));
  total = builder.let(total, "total");
  PrimExpr counts = loop::less(range.begin, range.end);
  if (undefined_rows == ops::UndefinedRows::zero) counts = loop::less(loop::real(0), total);
  if (undefined_rows == ops::UndefinedRows::zero_if_masked)
    counts = loop::logical_not(loop::equal(total, loop::real(0)));
  return builder.let(loop::select(counts, total, loop::real(INFINITY)), "divisor");
}

}  // namespace planish::kernels
