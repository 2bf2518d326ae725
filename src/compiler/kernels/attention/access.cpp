#include "compiler/kernels/attention/access.h"

#include <cmath>

#include "base/error.h"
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
  Shape source = unflatten(dot({index.begin(), kept}, dense_strides(to)), from);
  source.insert(source.end(), kept, index.end());
  return source;
}

/// Evaluates the nodes of a score modifier, for one vector of products.
class ModifierElements final : public graph::Elements {
 public:
  ModifierElements(Kernel& kernel, const Lanes& lanes, PrimExpr products)
      : kernel_(kernel), outer_(kernel, kernel.builder(), lanes), products_(std::move(products)) {}

  PrimExpr read(Value value, const Shape& position) override {
    const Shape index = ops::broadcast_index(value.shape(), position);
    for (const auto& [known_index, known] : computed_[value]) {
      if (known_index == index) return known;
    }
    const PrimExpr result = builder().let(compute(value, index));
    computed_[value].emplace_back(index, result);
    return result;
  }

  loop::Builder& builder() override { return kernel_.builder(); }
  PrimExpr number(const Dim& index) override { return outer_.number(index); }
  Dim index(const PrimExpr& number) override { return outer_.index(number); }
  PrimExpr read_or(Value /*value*/, const Shape& /*index*/, const PrimExpr& /*otherwise*/) override {
    throw InternalError("a score modifier cannot pad");
  }
  PrimExpr reduce(graph::Reduction /*kind*/, ElementType /*dtype*/, const Shape& /*extents*/,
                  const Term& /*term*/) override {
    throw InternalError("a score modifier cannot reduce");
  }

 private:
  PrimExpr compute(Value value, const Shape& index) {
    const Node& node = value.node();
    if (node.op == &ops::kInput) {
      const auto& inputs = value.graph().inputs();
      const auto number = std::ranges::find(inputs, value, &graph::NamedValue::value) - inputs.begin();
      const Node& attention = *kernel_.anchor();
      return number == 0 ? products_ : outer_.read(attention.inputs[ops::first_capture(attention) + number - 1], index);
    }
    // An evaluator tells values apart by their numbers, so one that reads the outer graph must not see the region's.
    if (is_one_constant(value)) return Evaluator(kernel_, builder()).read(value, index);
    if (node.op->kind == graph::OpKind::view) return read(node.inputs[0], index_in_source(node, index));
    if (node.op == &ops::kDiv && value.dtype() == ElementType::f32 && is_one_constant(node.inputs[1]) &&
        !kernel_.options().exact) {
      const float reciprocal = 1 / precompute(node.inputs[1]).values<float>()[0];
      if (std::isnormal(reciprocal)) return read(node.inputs[0], index) * loop::real(reciprocal);
    }
    return node.op->element(node, *this, index);
  }

  Kernel& kernel_;
  Evaluator outer_;
  PrimExpr products_;
  std::map<Value, std::vector<std::pair<Shape, PrimExpr>>> computed_;
};

}  // namespace

AttentionAccess::AttentionAccess(Kernel& kernel)
    : ops::AttentionOperands(ops::attention_operands(*kernel.anchor())), kernel_(kernel) {}

Dim AttentionAccess::sequence_count() const {
  if (is_dense()) return queries.dim(0);
  return block_table ? block_table.dim(0) : key_starts.dim(0) - 1;
}

Dim AttentionAccess::read_clamped(Value numbers, const Shape& index, const Dim& low, const Dim& high) const {
  Evaluator evaluator(kernel_, kernel_.builder());
  return evaluator.index(loop::maximum(loop::minimum(evaluator.read(numbers, index), high), low));
}

Shape AttentionAccess::index_of(const Dim& batch, const Dim& kv_head, const Dim& row) const {
  const Dim query = kernel_.builder().let_index(row / gqa_group(), "query");
  const Dim member = gqa_group() == 1 ? 0 : row - query * gqa_group();
  return {batch, kernel_.builder().let_index(kv_head * gqa_group() + member, "head"), query};
}

Dim AttentionAccess::sequence_of(const Dim& batch, const Dim& query) const {
  return is_dense() ? batch : read_clamped(sequences, {query}, 0, sequence_count() - 1);
}

KeyRange AttentionAccess::keys_of(const Dim& sequence) const {
  if (!key_starts) return {0, most_keys()};
  const Dim first = read_clamped(key_starts, {sequence}, 0, most_keys());
  return {first, read_clamped(key_starts, {sequence + 1}, first, most_keys())};
}

KeyRange AttentionAccess::range_of(const Dim& batch, const Dim& query, const Dim& length) const {
  const Dim first = begin ? read_clamped(begin, {batch, query}, 0, length) : 0;
  return {first, end ? read_clamped(end, {batch, query}, first, length) : length};
}

Dim AttentionAccess::page_of(const Dim& sequence, const Dim& block) const {
  return read_clamped(block_table, {sequence, block}, 0, keys.dim(0) - 1);
}

PrimExpr AttentionAccess::modified(Shape row_index, const Dim& position, const Lanes& lanes,
                                   const PrimExpr& products) const {
  row_index.push_back(position + lanes.lane());
  const Value scores = kernel_.anchor()->regions[0]->outputs()[0].value;
  return loop::splat(ModifierElements(kernel_, lanes, products).read(scores, row_index), lanes.width);
}

PrimExpr AttentionAccess::effective(const PrimExpr& weight) const {
  if (undefined_rows != ops::UndefinedRows::zero) return weight;
  return loop::select(loop::equal(weight, weight), weight, loop::real(0));
}

PrimExpr AttentionAccess::divisor(const Dim& head, const KeyRange& range, const PrimExpr& highest,
                                  PrimExpr total) const {
  loop::Builder& builder = kernel_.builder();
  if (sinks) total = total + loop::exp(builder, builder.let(Evaluator(kernel_, builder).read(sinks, {head}) - highest));
  total = builder.let(total, "total");
  PrimExpr counts = loop::less(range.begin, range.end);
  if (undefined_rows == ops::UndefinedRows::zero) counts = loop::less(loop::real(0), total);
  if (undefined_rows == ops::UndefinedRows::zero_if_masked)
    counts = loop::logical_not(loop::equal(total, loop::real(0)));
  return builder.let(loop::select(counts, total, loop::real(INFINITY)), "divisor");
}

}  // namespace planish::kernels
