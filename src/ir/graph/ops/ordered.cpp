// Primitives that go through an axis in order.
#include <numeric>

#include "base/error.h"
#include "ir/graph/ops.h"
#include "ir/graph/ranking.h"
#include "ir/graph/reference.h"

namespace planish::ops {

using namespace graph;
using loop::PrimExpr;

namespace {

/// The routine of kCumulative. A task takes a strip of the inner axis row by row, as the prefetcher expects.
void write_scan(RoutineBuilder& builder, Reduction kind, Value x, ElementType accumulator) {
  constexpr int kLanes = 16;
  constexpr std::int64_t kStrip = 2048;
  constexpr std::int64_t kTaskElements = 16384;
  const PrimExpr terms = builder.input(x);
  const Dim outer = x.dim(0);
  const Dim length = x.dim(1);
  const Dim inner = x.dim(2);
  const auto advanced = [&](const PrimExpr& total, const Dim& position) {
    const PrimExpr place = loop::ramp(position, 1, total.lanes());
    PrimExpr next = builder.let(combine(kind, total, loop::cast(loop::load(terms, place), accumulator)));
    builder.store(builder.result(), place, loop::cast(next, x.dtype()));
    return next;
  };
  const Dim strips = builder.let_index(max(ceil_div(inner, kStrip), 1), "strips");
  const Dim per_task = builder.let_index(max(kTaskElements / max(length * inner, 1), 1), "lines");
  builder.for_threads("task", ceil_div(outer, per_task) * strips, [&](const Dim& task, const Dim& worker) {
    const Dim first_line = builder.let_index(task / strips * per_task);
    const Dim first = builder.let_index(task % strips * kStrip);
    const Dim width = builder.let_index(min(inner - first, kStrip), "width");
    // Totals of the result's own type are read back from its previous row, which saves a store for each.
    const bool keeps_totals = inner != 1 && accumulator != x.dtype();
    const PrimExpr totals = keeps_totals ? builder.scratch(accumulator, min(inner, kStrip), worker) : PrimExpr();
    builder.for_range("line", first_line, min(first_line + per_task, outer), [&](const Dim& line) {
      if (inner == 1) {
        const PrimExpr total = builder.mutable_variable(identity_of(kind, {accumulator}));
        builder.for_each("position", length, [&](const Dim& position) {
          builder.assign(total, advanced(total, line * length + position));
        });
        return;
      }
      const auto advance_row = [&](const Dim& position, bool is_first) {
        const Dim start = (line * length + position) * inner + first;
        const auto advance = [&](const Dim& column, int lanes) {
          const PrimExpr kept = loop::ramp(totals ? column : start - inner + column, 1, lanes);
          const PrimExpr before =
              is_first ? identity_of(kind, {accumulator, lanes}) : loop::load(totals ? totals : builder.result(), kept);
          const PrimExpr next = advanced(before, start + column);
          if (totals) builder.store(totals, kept, next);
        };
        builder.for_each("vector", width / kLanes, [&](const Dim& vector) { advance(vector * kLanes, kLanes); });
        builder.for_range("rest", width / kLanes * kLanes, width, [&](const Dim& column) { advance(column, 1); });
      };
      builder.branch(loop::less(Dim(0), length), [&] { advance_row(0, true); });
      builder.for_range("position", 1, length, [&](const Dim& position) { advance_row(position, false); });
    });
  });
}

Value scan(Reduction kind, Value x, int axis, bool is_precise) {
  if (is_half(x.dtype())) return retype(scan(kind, cast(x, ElementType::f32), axis, is_precise), x.dtype());
  if (!is_float(x.dtype()) && !is_integer(x.dtype())) throw UserError("cannot accumulate {}", name_of(x.dtype()));
  const Shape shape{product(x.shape(), 0, axis), x.dim(axis), product(x.shape(), axis + 1)};
  const bool widens = is_precise && x.dtype() == ElementType::f32 && kind != Reduction::max;
  RoutineBuilder builder(x.graph(), "in order", {x.dtype(), shape});
  write_scan(builder, kind, reshape(x, shape), widens ? ElementType::f64 : x.dtype());
  Attributes attributes{{kReductionAttr, kind}};
  if (widens) attributes.set(kAccumulatorAttr, ElementType::f64);
  return reshape(builder.add_node(&kCumulative, attributes), x.shape());
}

std::vector<HostTensor> ranking_reference(const ReferenceCall& call) {
  const Ranking ranking = Ranking::of(call.node);
  const std::int64_t length = ranking.length.evaluate(call.sizes);
  const std::int64_t inner = ranking.inner.evaluate(call.sizes);
  const std::int64_t count = ranking.count.evaluate(call.sizes);
  return {in_wide_type(call.node.inputs[0].dtype(), [&]<class T>(T) {
    const HostTensor x = convert(call.inputs[0], kWideType<T>);
    HostTensor result(ElementType::i64, call.shape());
    std::vector<std::pair<bool, T>> keys(length);
    std::vector<std::int64_t> order(length);
    for (std::int64_t line = 0; line * count < result.size(); ++line) {
      for (std::int64_t i = 0; i < length; ++i) {
        const T element = x.values<T>()[(line / inner * length + i) * inner + line % inner];
        keys[i] = {std::isnan(element), std::isnan(element) ? 0 : element};
      }
      std::iota(order.begin(), order.end(), 0);
      std::ranges::sort(order, [&](std::int64_t a, std::int64_t b) {
        return keys[a] == keys[b] ? a < b : (keys[a] < keys[b]) != ranking.is_descending;
      });
      for (std::int64_t i = 0; i < count; ++i)
        result.mutable_values<std::int64_t>()[(line / inner * count + i) * inner + line % inner] = order[i];
    }
    return result;
  })};
}

Value as_ordered(Value x) {
  if (x.dtype() == ElementType::c64) throw UserError("complex numbers have no order");
  return is_half(x.dtype()) ? cast(x, ElementType::f32) : x;
}

}  // namespace

// The operand is [outer, length, inner], and the totals run along its middle axis.
const OpDef kCumulative{
    .name = "cumulative",
    .kind = OpKind::opaque,
    .infer = declared_type,
    .reference = [](const ReferenceCall& call) -> std::vector<HostTensor> {
      const Reduction kind = call.node.get(kReductionAttr);
      const Extents shape = call.shape();
      return {in_wide_type(call.dtype(), [&]<class T>(T) {
        HostTensor result = writable_copy(call.inputs[0], kWideType<T>);
        const std::span<T> totals = result.mutable_values<T>();
        for (std::int64_t i = 0; i < std::ssize(totals); ++i) {
          if (i / shape[2] % shape[1] > 0) totals[i] = combine(kind, totals[i - shape[2]], totals[i]);
          // The order is fixed and each total is a result, so the next one starts from its rounded value.
          if (call.dtype() == ElementType::f32 && !call.node.has(kAccumulatorAttr))
            totals[i] = static_cast<T>(static_cast<float>(totals[i]));
        }
        return as_result(result, call.dtype());
      })};
    },
};

const OpDef kArgsort{.name = "argsort", .kind = OpKind::opaque, .infer = declared_type, .reference = ranking_reference};

// The operand is [outer, length, inner].
const OpDef kTopK{.name = "top_k", .kind = OpKind::opaque, .infer = declared_type, .reference = ranking_reference};

Ranking Ranking::of(const Node& node) {
  const Value x = node.inputs[0];
  if (node.op == &kTopK) return {x.dim(0), x.dim(1), x.dim(2), node.output().dim(1), node.get(kDescendingAttr)};
  return {product(x.shape(), 0, x.rank() - 1), x.dim(-1), 1, x.dim(-1), false};
}

Value cumulative(Reduction kind, Value x, int axis) { return scan(kind, x, axis, false); }
Value precise_cumulative(Reduction kind, Value x, int axis) { return scan(kind, x, axis, true); }

Value argsort(Value x) {
  return x.graph().add({&kArgsort, {as_ordered(x)}, {{kElementTypeAttr, ElementType::i64}}}).output();
}

Value top_k(Value x, int axis, const Dim& count, bool is_descending) {
  x.graph().require_at_most(count, x.dim(axis), fmt::format("cannot take {} elements of {}", count, x.dim(axis)));
  const Dim outer = product(x.shape(), 0, axis);
  const Dim inner = product(x.shape(), axis + 1);
  const Value lines = reshape(as_ordered(x), {outer, x.dim(axis), inner});
  const Attributes attributes{
      {kElementTypeAttr, ElementType::i64}, {kShapeAttr, Shape{outer, count, inner}}, {kDescendingAttr, is_descending}};
  Shape shape = x.shape();
  shape[axis] = count;
  return reshape(x.graph().add({&kTopK, {lines}, attributes}).output(), shape);
}

}  // namespace planish::ops
