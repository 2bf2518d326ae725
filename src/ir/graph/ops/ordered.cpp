// Primitives that go through an axis in order.
#include <numeric>

#include "base/error.h"
#include "ir/graph/ops.h"
#include "ir/graph/reference.h"

namespace planish::ops {

using namespace graph;
using loop::PrimExpr;

namespace {

/// Merges the sorted sequences of `width` positions in `from`, in pairs, into `to`.
void merge_sorted(loop::Builder& builder, const PrimExpr& keys, const PrimExpr& from, const PrimExpr& to,
                  const Dim& length, const Dim& width) {
  builder.for_each("pair", ceil_div(length, 2 * width), [&](const Dim& pair) {
    const Dim begin = builder.let_index(2 * width * pair);
    const Dim middle = builder.let_index(min(begin + width, length));
    const Dim end = builder.let_index(min(middle + width, length));
    const PrimExpr left = builder.mutable_variable(begin);
    const PrimExpr right = builder.mutable_variable(middle);
    builder.for_range("place", begin, end, [&](const Dim& place) {
      const PrimExpr first = builder.let(loop::load(from, loop::minimum(left, end - 1)));
      const PrimExpr second = builder.let(loop::load(from, loop::minimum(right, end - 1)));
      const PrimExpr a = builder.let(loop::load(keys, first));
      const PrimExpr b = builder.let(loop::load(keys, second));
      const PrimExpr is_earlier = loop::less(b, a) | (loop::equal(b, b) & loop::logical_not(loop::equal(a, a)));
      const PrimExpr takes_right = builder.let(loop::equal(left, middle) | (loop::less(right, end) & is_earlier));
      builder.store(to, place, loop::select(takes_right, second, first));
      builder.assign(left, left + loop::cast(loop::logical_not(takes_right), ElementType::i64));
      builder.assign(right, right + loop::cast(takes_right, ElementType::i64));
    });
  });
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
          if (call.dtype() == ElementType::f32) totals[i] = static_cast<T>(static_cast<float>(totals[i]));
        }
        return as_result(result, call.dtype());
      })};
    },
};

const OpDef kArgsort{
    .name = "argsort",
    .kind = OpKind::opaque,
    .infer = declared_type,
    .reference = [](const ReferenceCall& call) -> std::vector<HostTensor> {
      return {in_wide_type(call.node.inputs[0].dtype(), [&]<class T>(T) {
        const HostTensor x = convert(call.inputs[0], kWideType<T>);
        HostTensor result(ElementType::i64, x.shape());
        const std::int64_t length = x.shape().back();
        for (std::int64_t start = 0; start < x.size(); start += length) {
          const std::span<const T> keys = x.values<T>().subspan(start, length);
          const std::span<std::int64_t> order = result.mutable_values<std::int64_t>().subspan(start, length);
          std::iota(order.begin(), order.end(), 0);
          std::ranges::sort(order, {}, [&](std::int64_t i) {
            return std::tuple(std::isnan(keys[i]), std::isnan(keys[i]) ? 0 : keys[i], i);
          });
        }
        return result;
      })};
    },
};

Value cumulative(Reduction kind, Value x, int axis) {
  if (is_half(x.dtype())) return retype(cumulative(kind, cast(x, ElementType::f32), axis), x.dtype());
  if (!is_float(x.dtype()) && !is_integer(x.dtype())) throw UserError("cannot accumulate {}", name_of(x.dtype()));
  const Dim length = x.dim(axis);
  const Dim inner = product(x.shape(), axis + 1);
  const Shape shape{product(x.shape(), 0, axis), length, inner};
  RoutineBuilder builder(x.graph(), "in order", {x.dtype(), shape});
  const PrimExpr terms = builder.input(reshape(x, shape));
  builder.for_each("outer", shape[0], [&](const Dim& outer) {
    const auto scan = [&](const Dim& column, int lanes) {
      const PrimExpr total = builder.mutable_variable(identity_of(kind, {x.dtype(), lanes}));
      builder.for_each("position", length, [&](const Dim& position) {
        const PrimExpr place = loop::ramp((outer * length + position) * inner + column, 1, lanes);
        builder.assign(total, combine(kind, total, loop::load(terms, place)));
        builder.store(builder.result(), place, total);
      });
    };
    constexpr int kLanes = 16;
    builder.for_each("vector", inner / kLanes, [&](const Dim& vector) { scan(vector * kLanes, kLanes); });
    builder.for_range("rest", inner / kLanes * kLanes, inner, [&](const Dim& column) { scan(column, 1); });
  });
  return reshape(builder.add_node(&kCumulative, {{kReductionAttr, kind}}), x.shape());
}

Value argsort(Value x) {
  if (is_half(x.dtype())) x = cast(x, ElementType::f32);
  if (x.dtype() == ElementType::c64) throw UserError("complex numbers have no order");
  const Dim length = x.dim(-1);
  RoutineBuilder builder(x.graph(), "merge sort", {ElementType::i64, x.shape()});
  const PrimExpr all_keys = builder.input(x);
  builder.for_threads("row", product(x.shape(), 0, x.rank() - 1), [&](const Dim& row, const Dim& worker) {
    const PrimExpr keys = builder.let(loop::address(all_keys, row * length));
    const PrimExpr order = builder.let(loop::address(builder.result(), row * length));
    const PrimExpr spare = builder.scratch(ElementType::i64, length, worker);
    builder.for_each("place", length, [&](const Dim& place) { builder.store(order, place, place); });
    // Each round merges there and back, so the sorted sequences grow fourfold.
    constexpr int kMostRounds = 30;
    builder.for_each("round", kMostRounds, [&](const Dim& round) {
      const std::string name = builder.fresh_name("width");
      builder.define(name, loop::shift_left(Dim(1), 2 * round));
      const Dim width = Dim::symbol(name, {1, Interval::kHighest});
      builder.branch(loop::less(width, length), [&] {
        merge_sorted(builder, keys, order, spare, length, width);
        merge_sorted(builder, keys, spare, order, length, 2 * width);
      });
    });
  });
  return builder.add_node(&kArgsort);
}

}  // namespace planish::ops
